#include "platform/files.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>

#include "platform/environment.h"
#include "support/support.h"

namespace anytile::platform {
namespace {

namespace fs = std::filesystem;

class File {
 public:
  File(int descriptor, const char* action, const fs::path& path)
      : descriptor_(descriptor), action_(action), path_(path) {
    check(descriptor_ >= 0);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  void check(bool succeeded) const {
    if (!succeeded) fail("cannot {} {}: {}", action_, path_.string(), std::strerror(errno));
  }

  struct stat status() const {
    struct stat result {};
    check(fstat(descriptor_, &result) == 0);
    return result;
  }

  std::string read_all() const {
    const auto require_room = [&](size_t size) {
      if (size > kMaxFileBytes)
        fail("cannot read {}: it has more than {} MiB", path_.string(), kMaxFileBytes >> 20);
      return size;
    };
    std::string bytes;
    bytes.reserve(require_room(status().st_size));
    std::array<char, 16384> part;
    while (const ssize_t count = read(descriptor_, part.data(), part.size())) {
      check(count > 0 || errno == EINTR);
      if (count < 0) continue;
      require_room(bytes.size() + count);
      bytes.append(part.data(), count);
    }
    return bytes;
  }

  /// Takes on another file's owner, as far as this user may, and its permissions.
  void copy_access(const fs::path& other, const struct stat& status) const {
    std::ignore = fchown(descriptor_, -1, status.st_gid);
    std::ignore = fchown(descriptor_, status.st_uid, -1);
    check(fchmod(descriptor_, status.st_mode & ALLPERMS) == 0);
    constexpr const char* kAccessList = "system.posix_acl_access";
    std::array<char, 4096> list;
    if (const ssize_t size = getxattr(other.c_str(), kAccessList, list.data(), list.size()); size > 0)
      check(fsetxattr(descriptor_, kAccessList, list.data(), size, 0) == 0);
  }

  void write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      check(count >= 0 || errno == EINTR);
      if (count > 0) bytes.remove_prefix(count);
    }
  }

  void flush_to_disk() const { check(fsync(descriptor_) == 0 || errno == EINVAL); }

  void finish() {
    // A network file system says only now that it is full.
    check(close(std::exchange(descriptor_, -1)) == 0);
  }

 private:
  int descriptor_;
  const char* action_;
  const fs::path& path_;
};

/// Has `fill` write a draft beside `target`, which then takes its place. A process that is killed leaves the
/// draft, whose name starts as the target's does. Errors name `path`.
template <typename Fill>
void replace(const fs::path& target, const fs::path& path, fs::perms permissions, const Fill& fill) {
  constexpr size_t kLongestStem = 128;  // A name has at most 255 bytes.
  std::random_device random;
  const fs::path draft = target.parent_path() /
                         fmt::format("{}.{:08x}{:08x}.draft",
                                     target.filename().string().substr(0, kLongestStem), random(), random());
  File file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, static_cast<mode_t>(permissions)),
            "write", path);
  try {
    fill(file);
    file.finish();
    file.check(rename(draft.c_str(), target.c_str()) == 0);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

/// Where symbolic links lead, even if no file is there yet. Nothing for /dev/stdout and the like: a link in
/// /proc stands for an open file, and whoever has it open would not see a replacement.
std::optional<fs::path> name_to_replace(fs::path path) {
  constexpr int kMostLinks = 40;  // as in Linux
  std::error_code error;
  for (int links = 0; fs::is_symlink(path, error); ++links) {
    struct statfs system {};
    if (links == kMostLinks ||
        (statfs((path.parent_path() / ".").c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC))
      return std::nullopt;
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

/// Standard output and error are shared rather than opened again, which would empty a log they append to.
int open_in_place(const fs::path& path, const struct stat& status) {
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO})
    if (struct stat own{};
        fstat(standard, &own) == 0 && own.st_dev == status.st_dev && own.st_ino == status.st_ino)
      return fcntl(standard, F_DUPFD_CLOEXEC, 0);
  return open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC);
}

}  // namespace

std::string read_file(const fs::path& path) {
  return File(open(path.c_str(), O_RDONLY | O_CLOEXEC), "read", path).read_all();
}

std::string read_private_file(const fs::path& path) {
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "read", path);
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
    fail("{} is not private to this user", path.string());
  return file.read_all();
}

void write_file(const fs::path& path, std::string_view bytes, fs::perms permissions) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  const std::optional<fs::path> target = name_to_replace(path);
  if (!target || (exists && !S_ISREG(old.st_mode))) {
    File file(open_in_place(path, old), "write", path);
    file.write_all(bytes);
    return file.finish();
  }
  if (!exists) return replace(*target, path, permissions, [&](const File& file) { file.write_all(bytes); });

  // A rename needs the directory's permission, and would ignore the file's.
  for (const fs::path& needed : {path, target->parent_path() / "."})
    if (faccessat(AT_FDCWD, needed.c_str(), W_OK, AT_EACCESS) != 0)
      fail("cannot write {}: {}{}", path.string(), std::strerror(errno),
           needed == path ? "" : " in its directory, where the new file is made before it replaces the old");
  replace(*target, path, fs::perms::owner_read | fs::perms::owner_write, [&](const File& file) {
    file.copy_access(path, old);
    file.write_all(bytes);
    file.flush_to_disk();  // Or a crash of the machine could leave neither the old bytes nor the new.
  });
}

void make_private_directories(const fs::path& path) {
  if (std::error_code absent; path.empty() || fs::exists(path, absent)) return;
  make_private_directories(path.parent_path());
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    fail("cannot make {}: {}", path.string(), std::strerror(errno));
}

void publish_file(const fs::path& path, std::string_view bytes) {
  make_private_directories(path.parent_path());
  replace(path, path, fs::perms::owner_read | fs::perms::owner_write,
          [&](const File& file) { file.write_all(bytes); });
}

void refuse_to_overwrite(const fs::path& input, const fs::path& output) {
  if (std::error_code absent; fs::equivalent(input, output, absent))
    fail("{} is the input; give -o another file", output.string());
}

std::string identity_of_file(const fs::path& path) {
  return fmt::format("{} {} {}", fs::canonical(path).string(), fs::file_size(path),
                     fs::last_write_time(path).time_since_epoch().count());
}

fs::path directory_for_temporary_files() {
  const fs::path path = environment_variable("TMPDIR").value_or("/tmp");
  if (std::error_code absent; !fs::is_directory(path, absent))
    fail("there is no directory for temporary files at {}; set TMPDIR to one", path.string());
  return fs::absolute(path);
}

TemporaryDirectory::TemporaryDirectory() {
  const fs::path parent = directory_for_temporary_files();
  std::string pattern = parent / "anytile-XXXXXX";
  if (!mkdtemp(pattern.data()))
    fail("cannot make a directory in {}: {}", parent.string(), std::strerror(errno));
  path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace anytile::platform
