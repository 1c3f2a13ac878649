#include "gpu/emit/lane_maps.h"

#include "support/support.h"

namespace anytile::gpu {

LaneMap lane_map(const WarpMma& instruction) {
  using fmt::format;
  if (instruction.family == WarpMma::Family::Wmma)  // Each half of a wave reads its own copy.
    return {{"lane / 16 * 16 + i", "k"}, {"lane / 16 * 16 + j", "k"}, "2 * r + lane / 16", "lane % 16"};
  if (instruction.family == WarpMma::Family::Mfma) {
    const uint32_t run = instruction.k / 4;
    return {{format("16 * (k / {}) + i", run), format("k % {}", run)},
            {format("16 * (k / {}) + j", run), format("k % {}", run)},
            "4 * (lane / 16) + r",
            "lane % 16"};
  }
  const int word = 4 / ir::byte_size(instruction.scalar);
  return {{format("i % 8 * 4 + k / {} % 4", word),
           format("(k / {0} * 2 + i / 8) * {1} + k % {1}", 4 * word, word)},
          {format("j * 4 + k / {} % 4", word), format("k / {0} * {1} + k % {1}", 4 * word, word)},
          "lane / 4 + r / 2 * 8",
          "lane % 4 * 2 + r % 2"};
}

}  // namespace anytile::gpu
