#include "ops/matmul_plan.h"

#include <bit>
#include <cmath>

#include "ops/long_sum.h"

namespace anytile::ops {
namespace {

using Kind = Hardware::Kind;

struct Sizes {
  int64_t batches, rows, columns, k;
  int bytes;

  int64_t blocks(MatmulTile tile) const {
    return batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
  }
  int64_t splits(MatmulTile tile, int64_t wanted, int64_t least) const {
    return splits_of_k(ceil_div(k, tile.k), wanted, least);
  }
};

MatmulTile tile_for_one_row(const Hardware& hardware, const Sizes& sizes, bool is_transposed) {
  if (!hardware.is_gpu() && is_transposed) return {1, covering(sizes.columns, 1, 16), 64};
  if (!hardware.is_gpu()) {
    // An edge tile has to be copied, so a wide tile must divide the row, or be one of many.
    const int64_t widest = std::max(sizes.columns & -sizes.columns, sizes.columns / 16);
    const int columns = covering(sizes.columns, 1, covering(widest, 256, 4096));
    return {1, columns, columns > 1024 ? 8 : 16};
  }
  const int elements = (16 << 10) / std::max(sizes.bytes, 2);
  const int k = covering(sizes.k, 16, 1024), columns = covering(sizes.columns, 1, 256 / sizes.bytes);
  return is_transposed ? MatmulTile{1, elements / k, k} : MatmulTile{1, columns, elements / columns};
}

MatmulPlan plan_one_row(const Call& call, const Sizes& sizes, bool is_transposed) {
  const bool is_gpu = call.hardware().is_gpu();
  const MatmulTile tile = tile_for_one_row(call.hardware(), sizes, is_transposed);
  // On a GPU, the second launch of split-K costs about as much as one tile block reading 64 KiB.
  const bool is_small = is_gpu && sizes.k * sizes.bytes * tile.columns <= 64 << 10;
  const int64_t wanted = is_small ? 1 : (is_gpu ? 4 : 2) * call.processors() / sizes.blocks(tile);
  return {tile, sizes.splits(tile, wanted, 2), is_transposed};
}

struct Candidate {
  MatmulTile tile;
  double efficiency;  ///< Its rate in a long loop, as a share of the best tile's.
};

std::span<const Candidate> candidates_for(const Hardware& hardware, int bytes) {
  static constexpr Candidate kHopper16[]{{{128, 256, 64}, 1},     {{256, 128, 64}, 0.98},
                                         {{128, 128, 128}, 0.88}, {{128, 64, 128}, 0.62},
                                         {{64, 128, 128}, 0.62},  {{64, 64, 128}, 0.4}};
  static constexpr Candidate kHopper8[]{
      {{128, 256, 128}, 1}, {{256, 128, 128}, 0.96}, {{128, 128, 128}, 0.85}, {{64, 128, 128}, 0.55}};
  static constexpr Candidate kWarps[]{{{128, 128, 32}, 1}, {{64, 64, 32}, 0.6}, {{16, 128, 32}, 0.25}};
  static constexpr Candidate kScalars[]{{{128, 128, 16}, 1}, {{64, 64, 16}, 0.7}, {{16, 64, 32}, 0.3}};
  static constexpr Candidate kEmulated[]{{{64, 64, 32}, 1}};
  if (hardware.is_emulated || hardware.kind == Kind::Interpreter) return kEmulated;
  if (bytes > 2) return std::span(kScalars).subspan(bytes > 4 ? 1 : 0);
  if (hardware.kind != Kind::Hopper) return kWarps;
  return bytes == 2 ? std::span<const Candidate>(kHopper16) : kHopper8;
}

/// Chooses the tile and the split-K whose waves of tile blocks end soonest. Time is counted in multiply-adds
/// of one SM's tensor cores.
MatmulPlan plan_waves(const Call& call, const Sizes& sizes) {
  constexpr double kOverheadK = 128;  // A tile block's prologue and epilogue, as extra K.
  constexpr double kJoinLaunch = 2e7, kJoinForAPartial = 16;
  const double slowness = sizes.bytes > 2 ? 15 : sizes.bytes / 2.0;
  const int64_t processors = call.processors();
  MatmulPlan best{};
  double least = INFINITY;
  for (const auto [tile, efficiency] : candidates_for(call.hardware(), sizes.bytes)) {
    const int64_t blocks = sizes.blocks(tile);
    for (const int64_t splits : {int64_t{1}, sizes.splits(tile, processors / blocks, 2)}) {
      const auto k = static_cast<double>(round_up(ceil_div(sizes.k, splits), tile.k));
      const auto waves = static_cast<double>(ceil_div(blocks * splits, processors));
      const auto partials = static_cast<double>(splits * sizes.batches * sizes.rows * sizes.columns);
      const double time = waves * tile.rows * tile.columns * (k * slowness / efficiency + kOverheadK) +
                          (splits > 1 ? kJoinLaunch + kJoinForAPartial * partials : 0);
      if (time < least) best = {tile, splits};
      least = std::min(least, time);
    }
  }
  // In a single wave of small tiles, TMA multicast saves less than the CTAs lose by waiting for each other.
  if (best.tile.rows * best.tile.columns < 128 * 256 && sizes.blocks(best.tile) * best.splits <= processors)
    best.choices.cluster = 1;
  constexpr int64_t kLeastReuse = 128, kLeastWork = int64_t{1} << 28;
  best.aligns_operands = std::min(sizes.rows, sizes.columns) >= kLeastReuse &&
                         sizes.batches * sizes.rows * sizes.columns * sizes.k >= kLeastWork;
  return best;
}

/// With few rows Hopper only streams `b`. Tile blocks that are narrow enough to fill the device spare split-K
/// its second launch.
std::optional<MatmulPlan> plan_few_rows(const Call& call, const Sizes& sizes, bool is_k_major) {
  if (call.hardware().kind != Kind::Hopper || call.hardware().is_emulated || !is_k_major ||
      sizes.bytes != 2 || sizes.rows > 32 || sizes.k < 512)
    return std::nullopt;
  for (const MatmulTile tile : {MatmulTile{covering(sizes.rows, 8, 32), 64, 256}, MatmulTile{32, 32, 512}})
    if (3 * sizes.blocks(tile) >= 2 * call.processors())
      return MatmulPlan{.tile = tile, .choices = {.cluster = 1}};
  return std::nullopt;
}

MatmulPlan plan_for_cpu(const Call& call, const Sizes& sizes, bool is_k_major) {
  // With few rows, `b` is not packed. Each of its rows is then best read from end to end.
  if (is_k_major && sizes.rows <= 64 && sizes.k >= 256 && sizes.bytes <= 4) {
    const auto k = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(sizes.k, 4096)));
    return {.tile = {covering(sizes.rows, 2, 32), covering(sizes.columns, 4, 32), k}, .last_k = 64};
  }
  const MatmulTile tile{sizes.rows > 32 ? 128 : 32, sizes.columns > 32 ? 128 : 32, 64};
  return {tile, sizes.splits(tile, call.processors() / sizes.blocks(tile), 16)};
}

}  // namespace

int64_t splits_of_k(int64_t tiles, int64_t wanted, int64_t least) {
  if (tiles == 0) return 1;
  const int64_t most = std::clamp<int64_t>(std::min(wanted, tiles / least), 1, kMaxMatmulSplits);
  return ceil_div(tiles, ceil_div(tiles, most));
}

MatmulTile large_matmul_tile(const Hardware& hardware, DType operands) {
  return hardware.kind == Kind::Cpu ? MatmulTile{128, 128, 64}
                                    : candidates_for(hardware, static_cast<int>(bytes_of(operands)))[0].tile;
}

MatmulPlan plan_matmul(const Call& call, const Tensor& a, const Tensor& b) {
  const Sizes sizes{a.extent(0), a.extent(1), b.extent(2), a.extent(2), static_cast<int>(bytes_of(a.type))};
  const Hardware& hardware = call.hardware();
  const bool is_k_major = sizes.columns == 1 || std::abs(b.stride(1)) < std::abs(b.stride(2));
  MatmulPlan plan = sizes.rows == 1 ? plan_one_row(call, sizes, is_k_major)
                    : hardware.kind == Kind::Cpu
                        ? plan_for_cpu(call, sizes, is_k_major)
                        : plan_few_rows(call, sizes, is_k_major).value_or(plan_waves(call, sizes));
  const int64_t trips = ceil_div(sizes.k, plan.tile.k * plan.splits);
  plan.has_runs = sizes.rows == 1
                      ? needs_runs(a.type, trips)
                      : mma_needs_runs(hardware, a.type, trips, plan.tile.rows * plan.tile.columns);
  return plan;
}

}  // namespace anytile::ops
