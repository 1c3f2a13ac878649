#include "runtime/cache/binary_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include "platform/files.h"
#include "test_support.h"

namespace anytile::runtime {
namespace {

struct CountingCompiler : platform::Compiler {
  std::string identity() const override { return version; }
  Result compile(const std::string& source, Output /*output*/) const override {
    ++calls;
    return {version + source, ""};
  }

  std::string version = "1";
  mutable int calls = 0;
};

TEST(BinaryCache, CompilesOnceForEachSourceAndCompiler) {
  const platform::TemporaryDirectory root;
  const auto directory = root / "caché dir/new";
  CountingCompiler compiler;
  for (const std::string source : {"a", "b", "a"})
    EXPECT_EQ(cached_binary(compiler, source, directory), "1" + source);
  EXPECT_EQ(compiler.calls, 2);
  compiler.version = "2";
  EXPECT_EQ(cached_binary(compiler, "a", directory), "2a");
}

TEST(BinaryCache, RebuildsADamagedEntry) {
  const platform::TemporaryDirectory root;
  const CountingCompiler compiler;
  cached_binary(compiler, "source", root / "cache");
  const std::filesystem::path entry = *std::filesystem::directory_iterator(root / "cache/binaries");
  const std::string good = platform::read_file(entry);
  for (const std::string& damaged : {std::string(), good.substr(0, good.size() - 1), good + "x"}) {
    platform::write_file(entry, damaged);
    EXPECT_EQ(cached_binary(compiler, "source", root / "cache"), "1source");
    EXPECT_EQ(platform::read_file(entry), good);
  }
}

TEST(BinaryCache, BelievesOnlyItsOwnFiles) {
  namespace fs = std::filesystem;
  const platform::TemporaryDirectory root;
  const CountingCompiler compiler;
  cached_binary(compiler, "other", root / "other");
  cached_binary(compiler, "source", root / "cache");
  const fs::path entry = *fs::directory_iterator(root / "cache/binaries");
  EXPECT_EQ(fs::status(root / "cache").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  const auto rebuilds = [&] {
    const int before = compiler.calls;
    EXPECT_EQ(cached_binary(compiler, "source", root / "cache"), "1source");
    return compiler.calls > before;
  };
  EXPECT_FALSE(rebuilds());
  fs::rename(*fs::directory_iterator(root / "other/binaries"), entry);
  EXPECT_TRUE(rebuilds());
  fs::permissions(entry, fs::perms::group_write, fs::perm_options::add);
  EXPECT_TRUE(rebuilds());
  const bool is_given_away = chown(entry.c_str(), geteuid() + 1, getegid()) == 0;  // Only root may.
  EXPECT_EQ(rebuilds(), is_given_away);
  fs::remove(entry);
  mkfifo(entry.c_str(), S_IRWXU);
  EXPECT_TRUE(rebuilds());
  EXPECT_FALSE(rebuilds());
}

TEST(BinaryCache, WorksWhereItCannotWrite) {
  const platform::TemporaryDirectory root;
  platform::write_file(root / "file", "");
  EXPECT_EQ(cached_binary(CountingCompiler(), "a", root / "file/cache"), "1a");
}

}  // namespace
}  // namespace anytile::runtime
