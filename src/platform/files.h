#pragma once

#include <filesystem>
#include <string>

namespace anytile::platform {

/// Reading stops here, since a device or a pipe may have no end.
constexpr size_t kMaxFileBytes = size_t{256} << 20;

std::string read_file(const std::filesystem::path& path);
/// Throws unless it is a plain file of this user's, which nobody else may write.
std::string read_private_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Makes the file's directory, and has the file appear whole, by one rename. Both are for this user alone. A
/// process that is killed leaves a draft, whose name starts with the file's.
void publish_file(const std::filesystem::path& path, std::string_view bytes);

/// Changes when a program or library is replaced.
std::string identity_of_file(const std::filesystem::path& path);

/// The system's place for such things.
std::filesystem::path directory_for_temporary_files();

/// A new directory there that only this user can enter, removed with all it holds.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace anytile::platform
