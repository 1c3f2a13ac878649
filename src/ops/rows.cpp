#include "ops/rows.h"

namespace anytile::ops {
namespace {

/// The most bytes of rows that a tile block keeps on chip, as numbers of 32 bits or more.
int most_bytes_kept(const Hardware& hardware, const Tensor& x) {
  if (hardware.is_emulated || hardware.kind == Hardware::Kind::Interpreter) return 16 << 10;
  if (hardware.kind != Hardware::Kind::Hopper) return 64 << 10;
  // Hopper spreads the rows over a cluster. Accesses that cannot be vectorised need more registers.
  return is_aligned_matrix(x) && x.extent(2) * bytes_of(x.type) % 16 == 0 ? 1 << 20 : 128 << 10;
}

}  // namespace

RowTiling tiling_of_rows(const Call& call, const Tensor& x, int kept_arrays) {
  constexpr int kElements = 4096;
  const int64_t rows = x.extent(1), length = x.extent(2);
  Tiling tile{};
  if (rows > 1 && std::abs(x.stride(1)) < std::abs(x.stride(2)) && x.stride(1) != 0) {
    tile.rows = covering(rows, 1, call.hardware().is_gpu() ? 64 : 256);
    tile.columns = covering(length, 1, kElements / tile.rows);
  } else {
    const int64_t bytes = bytes_of(working_type(x.type));
    const auto most =
        static_cast<int>(kept_arrays == 0 ? 0 : most_bytes_kept(call.hardware(), x) / bytes / kept_arrays);
    tile.columns = covering(length, 1, length <= most ? most : kElements);
    tile.rows = rows == 1 ? 1 : std::max(1, kElements / 2 / tile.columns);
  }
  return {tile, length > 0 && length <= tile.columns};
}

int64_t splits_of_rows(const Call& call, const Tensor& x, RowTiling tiling) {
  constexpr int64_t kLeastPieces = 4, kBlocksForAProcessor = 8;
  const int64_t most = std::min<int64_t>(x.extent(2) / tiling.tile.columns / kLeastPieces, kMaxRowSplits);
  if (most < 2) return 1;
  const int64_t blocks = ceil_div(x.extent(1), tiling.tile.rows) * x.extent(0);
  return std::clamp<int64_t>(kBlocksForAProcessor * call.processors() / blocks, 1, most);
}

}  // namespace anytile::ops
