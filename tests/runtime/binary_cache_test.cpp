#include "runtime/binary_cache.h"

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
  const std::filesystem::path entry = *std::filesystem::directory_iterator(root / "cache");
  const std::string good = platform::read_file(entry);
  for (const std::string& damaged : {std::string(), good.substr(0, good.size() - 1), good + "x"}) {
    platform::write_file(entry, damaged);
    EXPECT_EQ(cached_binary(compiler, "source", root / "cache"), "1source");
    EXPECT_EQ(platform::read_file(entry), good);
  }
}

TEST(BinaryCache, WorksWhereItCannotWrite) {
  const platform::TemporaryDirectory root;
  platform::write_file(root / "file", "");
  EXPECT_EQ(cached_binary(CountingCompiler(), "a", root / "file/cache"), "1a");
}

}  // namespace
}  // namespace anytile::runtime
