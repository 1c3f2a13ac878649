#include "gpu/transform/thread_shape.h"

#include "analysis/memory_effects.h"
#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

constexpr int64_t kElementsPerThread = 32;
/// A multiprocessor must hold several blocks, so that some load while others compute.
constexpr int64_t kThreadsWorthSplitting = 1024, kThreadsOfABlock = 256;
/// The blocks of a larger cluster wait long for each other, so their threads rather take twice the elements.
constexpr int64_t kNimbleCluster = 4;
/// That leaves each 80 registers.
constexpr int kThreadsAtOnceWithTwiceTheElements = 768;

/// One for each quarter of a multiprocessor, and twice that where a thread would have over 128 sums. Two
/// products often go together, and then their sums add up.
int64_t warps_for_warp_products(int64_t largest_tile, int64_t all_sums, const Target& target) {
  if (std::max(largest_tile, all_sums) > 4 * 128 * target.lanes)
    return std::min(8, target.max_threads / target.lanes);
  return std::clamp<int64_t>(largest_tile / (8 * target.lanes), 1, 4);
}

}  // namespace

int warps_for_wgmma(const CostModel& costs, const Choices& choices) {
  return static_cast<int>(pinned_or(choices.warps, costs.cheapest_warps()));
}

ThreadShape choose_threads(const ir::Function& function, const Target& target, const Choices& choices,
                           const CostModel& costs, const Schedule& schedule) {
  if (choices.warps * target.lanes > target.max_threads)
    fail("kernel '{}' cannot have {} warps: a block of {} has at most {}", function.name, choices.warps,
         target.name, target.max_threads / target.lanes);
  if (!schedule.wgmma.empty()) {
    const int warps = warps_for_wgmma(costs, choices);
    if (warps < kWarpsInGroup || warps > kMaxWarpsBesideProducer)
      fail("kernel '{}' cannot have {} warps: its tensor cores need 4, 8 or 16", function.name, warps);
    if (!costs.holds_sums(warps))
      fail("kernel '{}' cannot have {} warps: their registers do not hold its accumulator", function.name,
           warps);
    return {target.lanes, warps};
  }
  int64_t largest = 1, largest_product = 0, all_sums = 0;
  bool has_scan = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    for (const ir::Value value : op.results)
      if (function.type(value).is_tile()) largest = std::max(largest, function.type(value).size());
    has_scan |= op.code == ir::Opcode::Scan;
    if (!is_product(op)) return;
    largest_product = std::max(largest_product, function.type(op.result()).size());
    all_sums += function.type(op.result()).size();
  });
  if (!schedule.warp_products.empty())
    return {target.lanes,
            static_cast<int>(pinned_or(choices.warps, warps_for_warp_products(largest, all_sums, target)))};
  // A product reuses what it reads only as far as one thread's share of the accumulator goes.
  const int64_t needed =
      largest_product > 0 ? std::max(largest_product / 128, std::min(largest / 64, kThreadsOfABlock))
                          : std::max(largest / kElementsPerThread, std::min(largest / 16, kThreadsOfABlock));
  const int64_t enough_to_fill_a_multiprocessor = std::min<int64_t>(largest / 4, 128);
  int64_t wanted = std::max(needed, enough_to_fill_a_multiprocessor), blocks = 1;
  // Blocks that wait for each other must all be resident, and clusters would leave room for fewer.
  if (target.has_tma && largest_product == 0 && !analysis::may_wait_for_other_blocks(function)) {
    if (wanted > kNimbleCluster * kThreadsOfABlock && !has_scan) wanted /= 2;
    blocks = pinned_or(choices.cluster, wanted < kThreadsWorthSplitting
                                            ? 1
                                            : std::min<int64_t>(wanted / kThreadsOfABlock, kMaxCluster));
  }
  const int64_t warps = pinned_or(
      choices.warps, std::clamp<int64_t>(wanted / blocks, target.lanes, target.max_threads) / target.lanes);
  ThreadShape shape{target.lanes, static_cast<int>(warps * blocks), static_cast<int>(blocks)};
  if (blocks > 1 && !has_scan && largest == 2 * kElementsPerThread * shape.threads())
    shape.blocks_at_once =
        std::max(kThreadsAtOnceWithTwiceTheElements / static_cast<int>(warps * target.lanes), 1);
  return shape;
}

}  // namespace anytile::codegen::gpu
