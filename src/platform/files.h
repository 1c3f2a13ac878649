#pragma once

#include <filesystem>
#include <string>

namespace anytile::platform {

/// Reading stops here, since a device or a pipe may have no end.
constexpr size_t kMaxFileBytes = size_t{256} << 20;

std::string read_file(const std::filesystem::path& path);
/// Throws unless it is a plain file of this user's, which nobody else may write.
std::string read_private_file(const std::filesystem::path& path);

/// Replaces the file whole or not at all, by a rename. It keeps its permissions, and a symbolic link is
/// followed. A new file gets `permissions`, less the umask. A device or a pipe is written to directly.
void write_file(const std::filesystem::path& path, std::string_view bytes,
                std::filesystem::perms permissions = std::filesystem::perms{0666});

/// Throws if they are the same file.
void refuse_to_overwrite(const std::filesystem::path& input, const std::filesystem::path& output);

/// Makes those that are missing, for this user alone.
void make_private_directories(const std::filesystem::path& path);

/// For anytile's own files: makes the directory, and replaces whatever has that name by one rename. Both are
/// for this user alone.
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
