#include <map>
#include <random>
#include <set>

#include "gpu/layout/mma_layouts.h"
#include "test_support.h"

namespace anytile::gpu {
namespace {

Layout shuffled_layout(int bits, std::mt19937& random) {
  std::vector<uint32_t> positions = LinearMap::identity(bits).bases;
  std::shuffle(positions.begin(), positions.end(), random);
  return blocked_layout(positions, int64_t{1} << random() % 4, {32, 4});
}

/// The most rows that the lanes served together touch in one bank.
size_t worst_conflict(const Layout& layout, const LinearMap& offsets, int element_bytes, int vector_bytes) {
  std::map<uint32_t, std::set<uint32_t>> rows_by_bank;
  for (int lane = 0; lane < std::min(32, 128 / vector_bytes); ++lane) {
    const uint32_t byte = offsets(layout.lanes(lane)) * element_bytes;
    rows_by_bank[byte % 128 / std::max(4, vector_bytes)].insert(byte / 128);
  }
  size_t worst = 0;
  for (const auto& entry : rows_by_bank) worst = std::max(worst, entry.second.size());
  return worst;
}

TEST(Layout, ExchangesAreOneToOneAndFreeOfBankConflicts) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const int bits = 8 + round % 5, element_bytes = round % 2 ? 4 : 8;
    const Layout writer = shuffled_layout(bits, random), reader = shuffled_layout(bits, random);
    const LinearMap offsets = exchange_offsets(writer, reader, element_bytes);
    std::set<uint32_t> used;
    for (uint32_t position = 0; position < 1U << bits; ++position) used.insert(offsets(position));
    ASSERT_EQ(used.size(), 1U << bits);
    ASSERT_LT(*used.rbegin(), 1U << bits);
    const int vector_bytes =
        std::min(16, element_bytes << std::popcount(writer.registers.reach() & reader.registers.reach()));
    ASSERT_EQ(worst_conflict(writer, offsets, element_bytes, vector_bytes), 1U) << round;
    ASSERT_EQ(worst_conflict(reader, offsets, element_bytes, vector_bytes), 1U) << round;
  }
}

TEST(Layout, ProductLayoutsHoldEachElementOnce) {
  for (int64_t rows = 64; rows <= 512; rows *= 2)
    for (int64_t columns = 16; columns <= 512; columns *= 2)
      for (const int warps : {4, 8})
        for (const auto make : {wgmma_layout, register_tiled_layout}) {
          const Layout layout = make({1, rows, columns, 16}, {32, warps});
          LinearMap all = layout.threads();
          all.bases.insert(all.bases.end(), layout.registers.bases.begin(), layout.registers.bases.end());
          std::erase(all.bases, 0);
          EXPECT_TRUE(all.is_permutation() && all.bits() == exponent_of(rows * columns))
              << rows << "x" << columns;
        }
}

TEST(LinearMap, ComposesAndInverts) {
  const LinearMap transpose{{4, 1, 2}};
  EXPECT_EQ(transpose(0b011), 0b101U);
  EXPECT_EQ(transpose.then(transpose.inverse()), LinearMap::identity(3));
}

}  // namespace
}  // namespace anytile::gpu
