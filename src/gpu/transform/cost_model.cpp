#include "gpu/transform/cost_model.h"

#include <cmath>

#include "codegen/choices.h"
#include "support/support.h"

namespace anytile::gpu {
namespace {

// What a multiprocessor does in a cycle. The tensor cores' figure is multiply-adds times an operand's bytes.
constexpr double kTensorRate = 4096, kVectorRate = 128, kSharedBytes = 128, kL2Bytes = 42;
// In cycles, fitted to an H100's times for matmul, gated matmuls and attention at 30 tile sizes.
constexpr double kRefillLatency = 1400, kGapAfterMmas = 60, kGapAfterVectorWork = 300,
                 kExchangeBetweenGroups = 1500, kBarriersOfAGroup = 8, kSpilledRegister = 16;
constexpr double kAddressOfALoad = 60, kReductionAcrossWarps = 150;
constexpr int64_t kLargestLoadByThreads = 1024;
constexpr double kAssumedTrips = 16;
constexpr int64_t kStoreBufferBytes = 16 << 10;
constexpr double kOtherRegisters = 32, kRegistersOfAPartialSum = 64, kRegistersOfOneGroup = 255,
                 kRegistersBesideAnotherCta = 184;

double instructions_per_element(const Op& op) {
  constexpr std::array kSpecialFunctions{Opcode::DivF, Opcode::Sqrt, Opcode::Rsqrt, Opcode::Exp,
                                         Opcode::Exp2, Opcode::Log,  Opcode::Log2,  Opcode::Tanh};
  if (contains(kSpecialFunctions, op.code)) return 8;
  return op.is_elementwise() || op.code == Opcode::Reduce || op.code == Opcode::Scan;
}

/// Units overlap, but not perfectly.
double a_little_over_the_largest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 4);
  return std::pow(sum, 0.25);
}

}  // namespace

CostModel::CostModel(const KernelAnalysis& kernel, const Target& target)
    : room_(target.shared_bytes - kStoreBufferBytes) {
  const ir::Function& function = kernel.function;
  const auto add_step = [&](const ir::Block& block) {
    Step step{.repeats = std::pow(kAssumedTrips, kernel.dataflow.loop_depth(&block)), .mmas = {}};
    const Op* owner = kernel.dataflow.owner(&block);
    const bool is_loop = owner && owner->is_loop();
    for (const Value value : is_loop ? owner->carried() : std::span<const Value>())
      if (kernel.sources.is_materialised(value) && function.type(value).size() > kLargestLoadByThreads)
        step.carried_bytes += bytes_of(function.type(value));
    // Only a loop's loads are multicast. In a kernel's own loop over tiles, neighbours do not run in step.
    const bool may_multicast = kernel.dataflow.loop_depth(&block) == 1 || function.attrs.has(Attr::Pieces);
    for (const Op& op : block.ops) {
      if (is_mma(op)) {
        const ir::Value first = kernel.sources[op.operands[0]].tile;
        const Op* source = first ? kernel.dataflow.definition(first) : nullptr;
        const bool is_loaded = source && (is_load(*source) || source->code == Opcode::Cat);
        if (is_loaded && kernel.dataflow.block_of(first) != &block) room_ -= bytes_of(function.type(first));
        step.mmas.push_back({mma_shape(function, op), function.type(op.operands[0]).element.bytes(),
                             !why_not_wgmma(mma_shape(function, op), function.type(op.operands[0]).scalar(),
                                            function.type(op.result()).scalar()),
                             !is_loaded, op.attrs.flag(Attr::Promotes),
                             !is_loop || kernel.dataflow.splat(op.operands[2])});
      } else if (op.family() == ir::Family::Read) {
        if (bytes_of(function.type(op.result())) <= kLargestLoadByThreads)
          step.cycles_of_a_group += kAddressOfALoad;
        step.loaded_bytes += bytes_of(function.type(op.result()));
        if (may_multicast)
          step.multicast_bytes = std::max(step.multicast_bytes, bytes_of(function.type(op.result())));
      } else if (op.code == Opcode::Reduce && op.attrs.get(Attr::Axis) == 0) {
        step.cycles_of_a_group += kReductionAcrossWarps;
      } else if (instructions_per_element(op) > 0 && !kernel.sources.is_rematerialised(op.result())) {
        step.vector_cycles += instructions_per_element(op) *
                              static_cast<double>(function.type(op.operands[0]).size()) / kVectorRate;
      }
    }
    if (!step.mmas.empty()) steps_.push_back(std::move(step));
  };
  add_step(function.body);
  ir::walk(function.body, [&](const Op& op) { std::ranges::for_each(op.regions, add_step); });
}

double CostModel::cycles_of(const Step& step, int groups, int ctas, int64_t stages) {
  const double threads = 32.0 * kWarpsInGroup * groups, loaded = static_cast<double>(step.loaded_bytes);
  double tensor = 0, vector = step.vector_cycles, shared_bytes = loaded,
         gaps = kGapAfterMmas + (vector > 0 ? kGapAfterVectorWork : 0);
  bool exchanges = false;
  std::vector<double> of_each_mma{0, 0};  // The registers that it needs for a while.
  for (const Mma& mma : step.mmas) {
    const auto rows = static_cast<double>(mma.shape.batch * mma.shape.m),
               columns = static_cast<double>(mma.shape.n),
               k_bytes = static_cast<double>(mma.shape.k * mma.element_bytes);
    if (!mma.is_wgmma) {
      vector += rows * columns * static_cast<double>(mma.shape.k) / kVectorRate;
      of_each_mma.push_back(mma.is_fresh ? rows * columns / threads : 0);
      continue;
    }
    // As in wgmma_layout: groups take 64 rows each, then 64 columns or more, and then repeat each other.
    const double across = std::max(1.0, groups * kWgmmaM / rows),
                 copies = std::max(1.0, across / std::max(1.0, columns / 64));
    tensor += rows * columns * k_bytes * copies / kTensorRate;
    shared_bytes += rows / kWgmmaM * columns * k_bytes * copies;
    double& registers =
        of_each_mma.emplace_back(rows * columns * (mma.is_fresh ? copies : copies - 1) / threads);
    if (mma.promotes) registers += std::min(rows * columns * copies / threads, kRegistersOfAPartialSum);
    if (!mma.has_computed_a) {
      shared_bytes += rows * k_bytes * across;
      continue;
    }
    registers += rows * k_bytes / 4 * across / threads;
    exchanges |= across > 1;
  }
  if (exchanges) gaps += kExchangeBetweenGroups;
  std::ranges::sort(of_each_mma, std::greater<>());
  const double registers = kOtherRegisters + static_cast<double>(step.carried_bytes) / 4 / threads +
                           of_each_mma[0] + of_each_mma[1];
  if (ctas > 1 && registers > kRegistersBesideAnotherCta) return INFINITY;
  const double budget = groups == 1 ? kRegistersOfOneGroup : register_budget(groups * kWarpsInGroup).consumer;
  const double shared_with_neighbour = groups > 1 ? static_cast<double>(step.multicast_bytes) / 2 : 0;
  const double refill = loaded > 0 ? (kRefillLatency + tensor) / static_cast<double>((stages - 1) * ctas) : 0;
  return a_little_over_the_largest({tensor, shared_bytes / kSharedBytes, vector,
                                    (loaded - shared_with_neighbour) / kL2Bytes, refill,
                                    ((tensor + vector) / groups + gaps) / ctas}) +
         groups * (kBarriersOfAGroup + step.cycles_of_a_group +
                   kSpilledRegister * std::max(0.0, registers - budget));
}

double CostModel::cycles(int warps, int ctas, int64_t stages) const {
  if (stages < 2) return INFINITY;
  double total = 0;
  for (const Step& step : steps_)
    total += step.repeats * cycles_of(step, std::max(1, warps / kWarpsInGroup), ctas, stages);
  return total;
}

bool CostModel::holds_accumulators(int warps) const {
  const int64_t most = (warps == kMaxConsumerWarps ? 64 : 256) * int64_t{warps} * 32;
  return std::ranges::all_of(steps_, [&](const Step& step) {
    return std::ranges::all_of(
        step.mmas, [&](const Mma& mma) { return !mma.is_wgmma || mma.shape.m * mma.shape.n <= most; });
  });
}

int64_t CostModel::stages_in(int64_t room) const {
  int64_t stage_bytes = 1;
  for (const Step& step : steps_) stage_bytes = std::max(stage_bytes, step.loaded_bytes);
  return std::min<int64_t>(room / stage_bytes, codegen::kMaxStages);
}

double CostModel::cycles_alone(int warps) const {
  return cycles(warps, 1, std::max<int64_t>(stages_in(room_), 2));
}

int CostModel::cheapest_warps() const {
  const auto cost = [&](int warps) -> double {
    if (!holds_accumulators(warps)) return INFINITY;
    if (warps > kWarpsInGroup) return cycles_alone(warps);
    return std::min(cycles_alone(warps), cycles(warps, 2, stages_in((room_ - kStoreBufferBytes) / 2)));
  };
  return std::ranges::min(std::array{kWarpsInGroup, 2 * kWarpsInGroup, kMaxConsumerWarps}, {}, cost);
}

int64_t CostModel::stages_for_two_ctas(int warps) const {
  for (int64_t stages = 2; warps <= kWarpsInGroup && stages <= codegen::kMaxStages; ++stages)
    if (cycles(warps, 2, stages) < cycles_alone(warps)) return stages;
  return 0;
}

}  // namespace anytile::gpu
