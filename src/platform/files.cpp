#include "platform/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "ir/support.h"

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

  void write_and_close(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      check(count >= 0 || errno == EINTR);
      if (count > 0) bytes.remove_prefix(count);
    }
    // A network file system says only now that it is full.
    check(close(std::exchange(descriptor_, -1)) == 0);
  }

 private:
  int descriptor_;
  const char* action_;
  const fs::path& path_;
};

void make_private_directories(const fs::path& path) {
  if (std::error_code absent; path.empty() || fs::exists(path, absent)) return;
  make_private_directories(path.parent_path());
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    fail("cannot make {}: {}", path.string(), std::strerror(errno));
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

void write_file(const fs::path& path, std::string_view bytes) {
  File(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), "write", path)
      .write_and_close(bytes);
}

void publish_file(const fs::path& path, std::string_view bytes) {
  make_private_directories(path.parent_path());
  std::string draft = path.string() + ".XXXXXX";
  File file(mkostemp(draft.data(), O_CLOEXEC), "write", path);
  try {
    file.write_and_close(bytes);
    file.check(rename(draft.c_str(), path.c_str()) == 0);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

std::string identity_of_file(const fs::path& path) {
  return fmt::format("{} {} {}", fs::canonical(path).string(), fs::file_size(path),
                     fs::last_write_time(path).time_since_epoch().count());
}

fs::path directory_for_temporary_files() {
  std::error_code error;
  const fs::path path = fs::temp_directory_path(error);
  if (error) fail("there is no directory for temporary files ({}); set TMPDIR to one", error.message());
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
