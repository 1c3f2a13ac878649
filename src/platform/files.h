#pragma once

#include <filesystem>
#include <string>

namespace anytile::platform {

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Makes the file's directory, and has the file appear whole, by one rename.
void publish_file(const std::filesystem::path& path, std::string_view bytes);

/// A new directory that only this user can enter, removed with all it holds.
class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const std::filesystem::path& parent);
  /// In the system's place for such things.
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace anytile::platform
