#include "api_support.h"
#include "explain/picture.h"
#include "gpu/layout/layout.h"

namespace anytile {
namespace {

using ir::LinearMap;

TEST(Explain, CountsTheWordsThatMeetInABank) {
  const LinearMap lanes = LinearMap::identity(5);
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(4), 4), 1);
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(8), 4), 2);
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(128), 4), 32);
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(1), 1), 1);  // four lanes share a word
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(0), 16), 1);
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(16), 16), 1);
  EXPECT_EQ(gpu::bank_conflicts(lanes.scaled(128), 16), 8);
  EXPECT_EQ(gpu::bank_conflicts({{128 + 16, 256 + 32, 512 + 64, 1024, 2048}}, 16), 1);  // swizzled
}

TEST(Explain, DrawsWhoHoldsEachElement) {
  // Four neighbours in a row for each thread, lanes down the columns, and a warp for each half of a row.
  const explain::Ownership ownership{{4, 8}, {{{1, 2}}, {{8, 16}}, {{4}}}, {}};
  const explain::Picture threads(ownership, explain::Picture::Of::Threads, 3, 8);
  EXPECT_EQ(threads.owners, (std::vector<std::vector<uint32_t>>{{0, 4}, {1, 5}, {2, 6}}));
  EXPECT_EQ(threads.caption, "Threads; a cell is 1x4 elements; the first 3x2 of 4x2 cells");
  const explain::Picture warps(ownership, explain::Picture::Of::Warps, 3, 8);
  EXPECT_EQ(warps.owners, (std::vector<std::vector<uint32_t>>{{0, 1}}));
}

TEST(Explain, QuotesAKernelInCppAndDoesNotRunIt) {
  const auto increment = kernel("<b>", [](const Ints& x) {
    const auto tile = load(x, {block_id(0)}, {512}, {.latency = 7});
    store(x, {block_id(0)}, tile + 1);
  });
  std::vector<int> x(768);
  const Explanation explanation({.target = "opencl", .choices = {.warps = 2}}, increment, {2}, x);
  for (const char* part :
       {"| const auto tile = load(x", "load i32[512]: 1 x global load, 16 bytes, 25% masked off",
        "the hint latency=7 is not followed", "the pinned `warps`"})
    EXPECT_NE(explanation.text().find(part), std::string::npos) << part << " in\n" << explanation.text();
  EXPECT_NE(explanation.html().find("<h1>&#60;b&#62; for opencl</h1>"), std::string::npos);
  EXPECT_EQ(x, std::vector(768, 0));
}

}  // namespace
}  // namespace anytile
