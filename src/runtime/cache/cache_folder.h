// A folder of the cache on disk, whose files are named by digests.
//
// A file appears by one rename, and nothing is locked, so processes may share a folder and die at any moment.
#pragma once

#include <filesystem>
#include <string>

namespace anytile::runtime {

struct CacheFolder {
  std::filesystem::path path;
  uint64_t most_bytes;

  /// Writes the file if it can, and then removes those that went unused the longest until the rest fit.
  void keep(const std::string& key, std::string_view bytes) const;
  void mark_used(const std::string& key) const;
};

}  // namespace anytile::runtime
