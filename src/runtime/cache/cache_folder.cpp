#include "runtime/cache/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "platform/files.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

/// The size limit is divided among the 16 first digits of the names, so that a write need only stat and trim
/// the files with its own digit.
constexpr uint64_t kShares = 16;
constexpr int64_t kDiskBlockBytes = 4096;

void trim(const fs::path& folder, char digit, uint64_t most_bytes) {
  std::set<std::tuple<time_t, long, uint64_t, fs::path>, std::greater<>> newest_first;
  for (const fs::path& file : fs::directory_iterator(folder))
    if (struct stat status{}; file.filename().native()[0] == digit && lstat(file.c_str(), &status) == 0)
      newest_first.emplace(status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                           round_up(status.st_size + 1, kDiskBlockBytes), file);
  uint64_t total = 0;
  for (const auto& [seconds, nanoseconds, bytes, file] : newest_first) {
    total += bytes;
    if (std::error_code gone; total > most_bytes) fs::remove(file, gone);
  }
}

}  // namespace

void CacheFolder::keep(const std::string& key, std::string_view bytes) const try {
  platform::publish_file(path / key, bytes);
  trim(path, key[0], most_bytes / kShares);
} catch (const std::runtime_error&) {
  // No result depends on it.
}

void CacheFolder::mark_used(const std::string& key) const {
  utimensat(AT_FDCWD, (path / key).c_str(), nullptr, 0);
}

}  // namespace anytile::runtime
