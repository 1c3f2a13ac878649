#include <cstring>

#include "runtime/launch/specialisation.h"
#include "runtime/launch/staging.h"
#include "test_support.h"

namespace anytile::runtime {
namespace {

ir::Signature vectors(size_t count) {
  ir::Signature signature;
  for (size_t i = 0; i < count; ++i) signature.arrays.push_back({"x", 3 * i, 1, ir::Scalar::I8, true});
  return signature;
}

TEST(Specialisation, GroupsArraysThatOverlapThroughAnother) {
  const std::vector<uint64_t> words{1000, 10, 1, 5000, 10, 1,
                                    1020, 10, 1, 1025, 20, static_cast<uint64_t>(-1)};
  const std::vector<ArrayTraits> traits = traits_of(vectors(4), words);
  for (const size_t i : {0, 2, 3})
    EXPECT_TRUE(traits[i].overlaps_another && traits[i].overlap_group == 0) << i;
  EXPECT_FALSE(traits[1].overlaps_another);
  EXPECT_TRUE(traits[3].has_negative_stride);
}

TEST(Specialisation, FindsArraysThatOverlapThemselves) {
  const auto overlaps = [](std::vector<uint64_t> words) {
    return ir::ArrayLayout(words, 4).may_overlap_itself();
  };
  EXPECT_FALSE(overlaps({0, 3, 4, 4, 1}));
  EXPECT_FALSE(overlaps({0, 1, 4, 0, 1}));
  EXPECT_TRUE(overlaps({0, 3, 4, 3, 1}));
  EXPECT_TRUE(overlaps({0, 3, 4, 0, 1}));
}

TEST(Staging, LeavesTheGapsOfAViewAlone) {
  std::string memory = "abcdef", device(Staging::kAlignment * 2, '?');
  const ir::Signature signature = vectors(1);
  const std::vector<uint64_t> words{reinterpret_cast<uint64_t>(memory.data()), 3, 2};
  const Staging staging(signature, words);
  const uint64_t offset = staging.arguments_at(0)[0];
  EXPECT_EQ(offset, words[0] % Staging::kAlignment);
  device.replace(offset, 5, "VWXYZ");
  staging.copy_out_elements([&](uint64_t address, uint64_t from, uint64_t bytes) {
    std::memcpy(reinterpret_cast<void*>(address), &device[from], bytes);
  });
  EXPECT_EQ(memory, "VbXdZf");
}

}  // namespace
}  // namespace anytile::runtime
