#include "platform/files.h"

#include <cstring>
#include <fstream>
#include <sstream>

#include "ir/support.h"

namespace anytile::platform {
namespace {

std::filesystem::path system_temporary_directory() {
  std::error_code error;
  std::filesystem::path path = std::filesystem::temp_directory_path(error);
  if (error) fail("there is no directory for temporary files ({}); set TMPDIR to one", error.message());
  return path;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::ifstream in(path, std::ios::binary);
  if (!in || std::filesystem::is_directory(path))
    fail("cannot read {}: {}", path.string(), std::strerror(in ? EISDIR : errno));
  std::ostringstream bytes;
  bytes << in.rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream out(path, std::ios::binary);
  out << bytes;
  out.close();
  if (!out) fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

void publish_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  const TemporaryDirectory draft(path.parent_path());
  write_file(draft / "file", bytes);
  std::filesystem::rename(draft / "file", path);
}

TemporaryDirectory::TemporaryDirectory(const std::filesystem::path& parent) {
  std::string pattern = std::filesystem::absolute(parent) / "anytile-XXXXXX";
  if (!mkdtemp(pattern.data()))
    fail("cannot make a directory in {}: {}", parent.string(), std::strerror(errno));
  path_ = pattern;
}

TemporaryDirectory::TemporaryDirectory() : TemporaryDirectory(system_temporary_directory()) {}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace anytile::platform
