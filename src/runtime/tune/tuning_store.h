// Tuning results on disk. docs/tuning.md gives the format.
//
// Each result is a file of its own. One that is damaged, or cannot be written, is only timed again.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/cache/cache_folder.h"

namespace anytile::runtime {

class TuningStore {
 public:
  /// With no directory, it keeps nothing.
  explicit TuningStore(const std::filesystem::path& cache_directory);

  /// `key` is a digest.
  std::optional<double> find(const std::string& key) const;
  /// `description` is one line, for people.
  void keep(const std::string& key, double seconds, const std::string& description) const;

  std::string export_all() const;
  /// Adds all of an export, or none if it is damaged. Returns how many it held.
  size_t import_all(std::string_view text) const;

 private:
  CacheFolder folder_;
};

}  // namespace anytile::runtime
