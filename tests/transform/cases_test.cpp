// Each file of cases/ starts with "// pass: NAME" and holds two kernels: the input and the result.
#include <filesystem>

#include "canonical_text.h"
#include "platform/files.h"
#include "test_support.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

void run_named(std::string_view name, ir::Function& function) {
  if (name == "all") return optimise(function);
  if (name == "order-blocks") return static_cast<void>(order_blocks(function));
  if (name == "split-large-tiles") return split_large_tiles(function, 128 * 256 * 4);
  const auto pass = std::ranges::find(pipeline(), name, &Pass::name);
  ASSERT_TRUE(pass != pipeline().end()) << name;
  pass->run(function);
}

TEST(Passes, GiveWhatEachCaseExpects) {
  constexpr std::string_view kHeader = "// pass: ";
  int cases = 0;
  for (const auto& entry : std::filesystem::directory_iterator(ANYTILE_TESTS_DIR "/transform/cases")) {
    SCOPED_TRACE(entry.path().string());
    const std::string text = platform::read_file(entry.path());
    std::vector<ir::Function> kernels = ir::parse(text);
    ASSERT_TRUE(text.starts_with(kHeader) && kernels.size() == 2);
    run_named(text.substr(kHeader.size(), text.find('\n') - kHeader.size()), kernels[0]);
    kernels[0].name = kernels[1].name;
    EXPECT_EQ(canonical_text(kernels[0]), canonical_text(kernels[1]));
    ++cases;
  }
  EXPECT_GT(cases, 0);
}

}  // namespace
}  // namespace anytile::transform
