// Each file of cases/ starts with "// pass: NAME on TARGET". It holds a kernel and what the pass must make of
// it, or else one kernel that the pass must leave alone. With ANYTILE_BLESS=1, the test rewrites each second
// kernel.
#include <filesystem>
#include <sstream>

#include "canonical_text.h"
#include "gpu/ir/verifier.h"
#include "gpu/pipeline.h"
#include "platform/files.h"
#include "test_support.h"

namespace anytile::gpu {
namespace {

struct Case {
  explicit Case(const std::filesystem::path& path)
      : text(platform::read_file(path)), kernels(ir::parse_unverified(text)) {
    std::string word;
    std::istringstream(text) >> word >> word >> pass >> word >> target;
  }

  std::string text, pass, target;
  std::vector<ir::Function> kernels;
};

const std::filesystem::path kFolder = ANYTILE_TESTS_DIR "/gpu/cases";

TEST(GpuPasses, GiveWhatEachCaseExpects) {
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    SCOPED_TRACE(entry.path().string());
    const Case given(entry.path());
    const auto pass = std::ranges::find(passes(), given.pass, &Pass::name);
    ASSERT_TRUE(pass != passes().end());
    const Target target = given.target == "standalone" ? codegen::standalone_target("sm_90")
                                                       : codegen::target_named(given.target);
    PassContext context{target};
    ir::Function kernel = given.kernels.front();
    pass->run(kernel, context);
    verify(kernel, pass->level);
    kernel.name = given.kernels.back().name;
    if (std::getenv("ANYTILE_BLESS") && given.kernels.size() == 2)
      platform::write_file(entry.path(),
                           given.text.substr(0, given.text.rfind("kernel \"")) + ir::print(kernel));
    else
      EXPECT_EQ(canonical_text(kernel), canonical_text(given.kernels.back()));
  }
}

TEST(GpuPasses, EachHasACase) {
  std::set<std::string> covered{"split-large-tiles"};  // Its cases are among the target-independent ones.
  for (const auto& entry : std::filesystem::directory_iterator(kFolder))
    covered.insert(Case(entry.path()).pass);
  for (const Pass& pass : passes()) EXPECT_TRUE(covered.contains(std::string(pass.name))) << pass.name;
}

TEST(GpuVerifier, RefusesTilesThatDifferentThreadsHold) {
  const auto kernel = ir::parse_unverified(R"(kernel "k" () {
    %free: i32[4] = iota
    %a: i32[4]<registers [1] lanes [2] warps []> = convert_layout %free
    %b: i32[4]<registers [2] lanes [1] warps []> = addi %a, %a
    return
  })");
  EXPECT_TRUE(fails_with("different threads", [&] { verify(kernel[0], ir::Level::Scheduled); }));
  EXPECT_TRUE(fails_with("does not belong in this level", [&] { verify(kernel[0], ir::Level::Thread); }));
  EXPECT_TRUE(fails_with("not of the tile IR", [&] { ir::parse(ir::print(kernel[0])); }));
}

TEST(GpuVerifier, RefusesAnOperandOfTheWrongKind) {
  const auto kernel =
      ir::parse_unverified(R"(kernel "k" (%n: i32) { %stage: i32 = consumer_wait %n  return })");
  EXPECT_TRUE(fails_with("wrong kind", [&] { verify(kernel[0], ir::Level::Scheduled); }));
}

}  // namespace
}  // namespace anytile::gpu
