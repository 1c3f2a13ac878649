#include "runtime/cache/cache_folder.h"

#include "platform/files.h"
#include "test_support.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

TEST(CacheFolder, KeepsWhatWasUsedLastWithinItsSize) {
  const platform::TemporaryDirectory root;
  const CacheFolder folder{root / "cache", 16 * 3 * 4096};  // three files for each first digit
  auto time = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const char* name : {"b0", "a0", "a1.draft", "a2"}) {
    folder.keep(name, "bytes");
    fs::last_write_time(folder.path / name, time += std::chrono::minutes(1));
  }
  folder.mark_used("a0");
  folder.keep("a3", "bytes");
  folder.keep("a4", "bytes");
  folder.keep("c0", std::string(3 * 4096 + 1, ' '));
  std::set<std::string> names;
  for (const fs::path& file : fs::directory_iterator(folder.path)) names.insert(file.filename());
  EXPECT_EQ(names, (std::set<std::string>{"a0", "a3", "a4", "b0"}));
}

}  // namespace
}  // namespace anytile::runtime
