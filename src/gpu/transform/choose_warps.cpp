#include "analysis/memory_effects.h"
#include "gpu/transform/cost_model.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kElementsPerThread = 32, kLargestBriefTile = 512;
/// A multiprocessor must hold several CTAs, so that some load while others compute.
constexpr int64_t kThreadsWorthSplitting = 1024, kThreadsOfACta = 256;
constexpr int64_t kMostLoadedInHalfTheRegisters = 64 << 10;
/// Barriers across more CTAs than this are slow. Beyond it, each thread takes twice the elements instead.
constexpr int64_t kPreferredMaxCluster = 4;
/// 768 threads on a multiprocessor allow 80 registers each, which twice the elements need.
constexpr int64_t kThreadsWithTwiceTheElements = 768;
/// Each CTA of a cluster that shares out tiles gets a copy of all that is written to shared memory.
constexpr int64_t kMaxExchangedAtOnce = 16 << 10, kMaxExchanged = 128 << 10;

struct TileSizes {
  explicit TileSizes(const ir::Function& kernel) {
    ir::walk(kernel.body, [&](const Op& op) {
      for (const Value value : op.results)
        if (kernel.type(value).is_tile()) largest = std::max(largest, kernel.type(value).size());
      has_loop |= op.is_loop();
      if (is_load(op)) loaded_bytes += bytes_of(kernel.type(op.result()));
      if (!is_mma(op)) return;
      largest_accumulator = std::max(largest_accumulator, kernel.type(op.result()).size());
      all_accumulators += kernel.type(op.result()).size();
    });
  }

  int64_t largest = 1, largest_accumulator = 0, all_accumulators = 0, loaded_bytes = 0;
  bool has_loop = false;
};

int warps_for_wgmma(const ir::Function& kernel, const CostModel& costs, const Choices& choices) {
  const auto warps = static_cast<int>(pinned_or(choices.warps, costs.cheapest_warps()));
  if (warps < kWarpsInGroup || warps > kMaxConsumerWarps)
    fail("kernel '{}' cannot have {} warps: its tensor cores need 4, 8 or 16", kernel.name, warps);
  if (!costs.holds_accumulators(warps))
    fail("kernel '{}' cannot have {} warps: their registers do not hold its accumulator", kernel.name, warps);
  return warps;
}

/// One for each quarter of a multiprocessor, and twice that where a thread would have over 128 accumulators.
int64_t warps_for_warp_mmas(const TileSizes& sizes, const Target& target) {
  if (std::max(sizes.largest, sizes.all_accumulators) > 4 * 128 * target.lanes)
    return std::min(8, target.max_threads / target.lanes);
  return std::clamp<int64_t>(sizes.largest / (8 * target.lanes), 1, 4);
}

int64_t threads_without_tensor_cores(const TileSizes& sizes) {
  // An MMA reuses what it reads only as far as one thread's share of the accumulator goes.
  const int64_t needed =
      sizes.largest_accumulator > 0
          ? std::max(sizes.largest_accumulator / 128, std::min(sizes.largest / 64, kThreadsOfACta))
          : std::max(sizes.largest / kElementsPerThread, std::min(sizes.largest / 16, kThreadsOfACta));
  const int64_t enough_to_fill_a_multiprocessor = std::min<int64_t>(sizes.largest / 4, 128);
  return std::max(needed, enough_to_fill_a_multiprocessor);
}

/// Tile blocks of one warp can share a CTA, and such brief ones end sooner than the GPU starts CTAs.
bool is_brief(const TileSizes& sizes, const Target& target) {
  return target.dialect == Dialect::Cuda && !target.is_standalone && !sizes.has_loop &&
         sizes.largest_accumulator == 0 && sizes.largest <= kLargestBriefTile;
}

void set_threads(ir::Function& kernel, const PassContext& context, int64_t threads, int64_t ctas) {
  const Target& target = context.target;
  const int64_t in_each =
      std::clamp<int64_t>(threads / ctas, target.lanes, target.max_threads) / target.lanes;
  kernel.attrs.set(Attr::Warps, pinned_or(context.choices.warps, in_each) * ctas);
  ctas > 1 ? kernel.attrs.set(Attr::Ctas, ctas) : kernel.attrs.erase(Attr::Ctas);
}

/// What an operation with layouts passes between warps.
int64_t exchanged_bytes(const ir::Function& kernel, const Op& op) {
  if (op.operands.empty() || !op.operands[0] || op.results.empty()) return 0;
  const ir::Type& tile = kernel.type(op.operands[0]);
  if (!tile.layout) return 0;
  if (op.code == Opcode::ConvertLayout)
    return tile.layout->warps == kernel.type(op.result()).layout->warps &&
                   tile.layout->registers.reach() == kernel.type(op.result()).layout->registers.reach()
               ? 0
               : bytes_of(tile);
  if (op.code == Opcode::Extract || (op.is_atomic() && tile.layout->threads().ignored() != 0))
    return bytes_of(tile);
  if (op.code != Opcode::Reduce && op.code != Opcode::Scan) return 0;
  // A reduction first combines all that a warp holds, and a scan the runs below the lowest bit of its warps.
  int64_t bytes = 0;
  for (const Value operand : op.operands) bytes += bytes_of(kernel.type(operand));
  bool crosses_warps = false;
  for (const uint32_t bit : axis_bits(tile.shape, op.attrs.get<size_t>(Attr::Axis))) {
    const bool is_of_warps = tile.layout->warps.source_of(bit) != 0;
    crosses_warps |= is_of_warps;
    if (!is_of_warps && (op.code == Opcode::Reduce || !crosses_warps)) bytes /= 2;
  }
  return crosses_warps ? bytes : 0;
}

/// Whether the kernel, with the threads that it has, keeps its tiles in registers and exchanges little.
bool suits_a_cluster(ir::Function kernel, const Target& target) {
  PassContext trial{target};
  assign_layouts(kernel, trial);
  int64_t most = 0, all = 0, registers = 0;
  ir::walk(kernel.body, [&](const Op& op) {
    most = std::max(most, exchanged_bytes(kernel, op));
    all += exchanged_bytes(kernel, op);
  });
  for (const ir::Type& type : kernel.types)
    registers = std::max(registers, type.layout ? type.layout->register_count() : 0);
  return most <= kMaxExchangedAtOnce && all <= kMaxExchanged && registers <= kMaxRegisters;
}

/// Sets the threads, and spreads very large tiles over the CTAs of a cluster. False if they do not suit one.
bool share_out_over_cluster(ir::Function& kernel, PassContext& context, const TileSizes& sizes) {
  const bool has_scan = transform::has_op(kernel.body, Opcode::Scan);
  int64_t threads = threads_without_tensor_cores(sizes);
  if (threads > kPreferredMaxCluster * kThreadsOfACta && !has_scan) threads /= 2;
  // A loop would wait for the other CTAs in each iteration, so it stays in one if that has the threads.
  const bool stays_whole = threads < kThreadsWorthSplitting ||
                           (sizes.has_loop && threads_without_tensor_cores(sizes) == kThreadsWorthSplitting);
  const int64_t ctas =
      pinned_or(context.choices.cluster,
                stays_whole ? 1 : std::min<int64_t>(threads / kThreadsOfACta, context.target.max_cluster));
  // Registers would not hold two such CTAs, so the one may as well have the whole multiprocessor's warps.
  if (2 * threads == kThreadsWorthSplitting && !sizes.has_loop &&
      sizes.loaded_bytes > kMostLoadedInHalfTheRegisters)
    threads *= 2;
  set_threads(kernel, context, threads, ctas);
  if (ctas == 1) return true;
  if (!suits_a_cluster(kernel, context.target)) {
    context.notes.push_back({{},
                             "its tiles are not shared out over a cluster",
                             {"too much of them moves between threads", "use smaller tiles"}});
    return false;
  }
  const int64_t all = consumer_threads(kernel).threads();
  // A scan keeps about four values for each element.
  if (sizes.largest * (has_scan ? 4 : 1) == 2 * kElementsPerThread * all &&
      kThreadsWithTwiceTheElements / (all / ctas) > 1)
    kernel.attrs.set(Attr::Occupancy, kThreadsWithTwiceTheElements / (all / ctas));
  return true;
}

}  // namespace

void choose_warps(ir::Function& kernel, PassContext& context) {
  const Target& target = context.target;
  const Choices& choices = context.choices;
  if (choices.warps * target.lanes > target.max_threads)
    fail("kernel '{}' cannot have {} warps: a block of {} has at most {}", kernel.name, choices.warps,
         target.name, target.max_threads / target.lanes);
  kernel.attrs.set(Attr::Lanes, target.lanes);
  const TileSizes sizes(kernel);
  const auto is_warp_mma = [](const Op& op) { return is_mma(op) && unit_of(op) == Unit::Warp; };
  // CTAs that wait for each other must all run at once, and clusters would leave room for fewer.
  const bool may_cluster =
      target.has_tma && sizes.largest_accumulator == 0 && !analysis::may_wait_for_other_blocks(kernel);
  if (transform::has_op(kernel.body, is_wgmma))
    kernel.attrs.set(Attr::Warps,
                     warps_for_wgmma(kernel, CostModel(KernelAnalysis(kernel), target), choices));
  else if (transform::has_op(kernel.body, is_warp_mma))
    kernel.attrs.set(Attr::Warps, pinned_or(choices.warps, warps_for_warp_mmas(sizes, target)));
  else if (is_brief(sizes, target) && choices.cluster <= 1)
    set_threads(kernel, context, target.lanes, 1);
  else if (!may_cluster || !share_out_over_cluster(kernel, context, sizes))
    set_threads(kernel, context, threads_without_tensor_cores(sizes), 1);

  if (!target.has_tma || sizes.largest_accumulator == 0) return;
  const int warps = consumer_threads(kernel).warps;
  int64_t stages = CostModel(KernelAnalysis(kernel), target).stages_for_two_ctas(warps);
  const bool leaves_registers = warps == kWarpsInGroup && sizes.largest_accumulator <= kWgmmaM * 128;
  if ((stages > 0 || leaves_registers) && context.hint(kernel.attrs, "occupancy") >= 2) {
    stages = 2;
    context.followed_hints.insert("occupancy");
  }
  if (stages > 0) kernel.attrs.set(Attr::StagesForTwo, stages);
  // Two CTAs then have enough registers only if their producers give theirs up.
  if (stages > 0 && warps == kWarpsInGroup && sizes.all_accumulators >= 128 * 128)
    kernel.attrs.set(Attr::Occupancy, 2);
}

}  // namespace anytile::gpu
