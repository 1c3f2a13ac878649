#include "fuzz/mutation.h"

#include "compiler/generate.h"
#include "platform/files.h"
#include "test_support.h"

namespace anytile::codegen {
namespace {

TEST(Generate, WhatPassesTheVerifierCompiles) {
  for (const auto& seed : std::filesystem::directory_iterator(ANYTILE_TESTS_DIR "/fuzz/seeds")) {
    const std::string original = platform::read_file(seed);
    EXPECT_TRUE(fuzz::compile_or_refuse(original)) << seed;
    int changed = 0, compiled = 0;
    for (uint64_t round = 0; round < 20; ++round) {
      const std::string text = fuzz::valid_mutation(fuzz::valid_mutation(original, round), ~round);
      changed += text != ir::print(parse_one(original), {.locations = false});
      ASSERT_NO_THROW(compiled += fuzz::compile_or_refuse(text)) << text;
    }
    EXPECT_GT(changed, 15);
    EXPECT_GT(compiled, 10) << seed;
  }
}

TEST(Generate, TakesChainsUpToTheLimit) {
  const auto compile = [](int length, const char* target) {
    std::string body = "%0: i32[64] = iota\n";
    for (int i = 0; i < length; ++i) body += fmt::format("%{}: i32[64] = muli %{}, %0\n", i + 1, i);
    body += fmt::format("%t: token = print<text=\"%d\"> _, %{}", length);
    generate(kernel_of("", body), target_named(target));
  };
  for (const char* target : {"x86-64", "sm_90a"}) EXPECT_NO_THROW(compile(9990, target));
  EXPECT_TRUE(fails_with("a chain of more than 10000 operations", [&] { compile(10001, "x86-64"); }));
}

}  // namespace
}  // namespace anytile::codegen
