#include "gpu/transform/cost_model.h"

#include <cmath>

#include "codegen/choices.h"
#include "gpu/transform/thread_shape.h"
#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;

// What a multiprocessor does in a cycle. The tensor cores' figure is multiply-adds times a factor's bytes.
constexpr double kTensorRate = 4096, kVectorRate = 128, kSharedBytes = 128, kL2Bytes = 42;
// In cycles, fitted to an H100's times for matmul, gated products and attention at 30 tile sizes.
constexpr double kRefillLatency = 1400, kGapAfterProducts = 60, kGapAfterVectorWork = 300,
                 kExchangeBetweenGroups = 1500, kBarriersOfAGroup = 8, kSpilledRegister = 16;
constexpr double kAssumedTrips = 16;
constexpr int64_t kStoreBufferBytes = 16 << 10;
constexpr double kOtherRegisters = 32, kRegistersOfOneGroup = 255, kRegistersBesideAnotherBlock = 184;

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
  const auto bytes_of = [&](ir::Value tile) {
    return function.type(tile).size() * function.type(tile).element.bytes();
  };
  const auto add_step = [&](const ir::Block& block) {
    Step step{.repeats = std::pow(kAssumedTrips, kernel.dataflow.loop_depth(&block)), .products = {}};
    for (const Op& op : block.ops) {
      if (is_product(op)) {
        const ir::Value first = kernel.sources[op.operands[0]].held;
        const Op* source = first ? kernel.dataflow.definition(first) : nullptr;
        const bool is_loaded = source && source->family() == ir::Family::Read;
        if (is_loaded && kernel.dataflow.block_of(first) != &block) room_ -= bytes_of(first);
        step.products.push_back({product_shape(function, op), function.type(op.operands[0]).element.bytes(),
                                 !why_not_wgmma(function, op), !is_loaded});
      } else if (op.family() == ir::Family::Read) {
        step.loaded_bytes += bytes_of(op.result());
        step.largest_load = std::max(step.largest_load, bytes_of(op.result()));
      } else if (instructions_per_element(op) > 0 && !kernel.sources.is_free(op.result())) {
        step.vector_cycles += instructions_per_element(op) *
                              static_cast<double>(function.type(op.operands[0]).size()) / kVectorRate;
      }
    }
    if (!step.products.empty()) steps_.push_back(std::move(step));
  };
  add_step(function.body);
  ir::walk(function.body, [&](const Op& op) { std::ranges::for_each(op.regions, add_step); });
}

double CostModel::cycles_of(const Step& step, int groups, int blocks, int64_t stages) {
  const double threads = 32.0 * kWarpsInGroup * groups, loaded = static_cast<double>(step.loaded_bytes);
  double tensor = 0, vector = step.vector_cycles, shared_bytes = loaded, registers = kOtherRegisters,
         gaps = kGapAfterProducts + (vector > 0 ? kGapAfterVectorWork : 0);
  for (const Product& product : step.products) {
    const auto rows = static_cast<double>(product.shape.batch * product.shape.rows),
               columns = static_cast<double>(product.shape.columns),
               depth_bytes = static_cast<double>(product.shape.depth * product.element_bytes);
    if (!product.is_wgmma) {
      vector += rows * columns * static_cast<double>(product.shape.depth) / kVectorRate;
      registers += rows * columns / threads;
      continue;
    }
    // As in wgmma_layout: groups take 64 rows each, then 64 columns or more, and then repeat each other.
    const double across = std::max(1.0, groups * kWgmmaRows / rows),
                 copies = std::max(1.0, across / std::max(1.0, columns / 64));
    tensor += rows * columns * depth_bytes * copies / kTensorRate;
    shared_bytes += rows / kWgmmaRows * columns * depth_bytes * copies;
    registers += rows * columns * copies / threads;
    if (!product.has_computed_first_factor) {
      shared_bytes += rows * depth_bytes * across;
      continue;
    }
    registers += rows * depth_bytes / 4 * across / threads;
    if (across > 1) gaps += kExchangeBetweenGroups;
  }
  if (blocks > 1 && registers > kRegistersBesideAnotherBlock) return INFINITY;
  const double budget = groups == 1 ? kRegistersOfOneGroup : register_budget(groups * kWarpsInGroup).compute;
  const double shared_with_neighbour = groups > 1 ? static_cast<double>(step.largest_load) / 2 : 0;
  const double refill =
      loaded > 0 ? (kRefillLatency + tensor) / static_cast<double>((stages - 1) * blocks) : 0;
  return a_little_over_the_largest({tensor, shared_bytes / kSharedBytes, vector,
                                    (loaded - shared_with_neighbour) / kL2Bytes, refill,
                                    ((tensor + vector) / groups + gaps) / blocks}) +
         groups * (kBarriersOfAGroup + kSpilledRegister * std::max(0.0, registers - budget));
}

double CostModel::cycles(int warps, int blocks, int64_t stages) const {
  if (stages < 2) return INFINITY;
  double total = 0;
  for (const Step& step : steps_)
    total += step.repeats * cycles_of(step, std::max(1, warps / kWarpsInGroup), blocks, stages);
  return total;
}

bool CostModel::holds_sums(int warps) const {
  const int64_t most = (warps == kMaxWarpsBesideProducer ? 64 : 256) * int64_t{warps} * 32;
  return std::ranges::all_of(steps_, [&](const Step& step) {
    return std::ranges::all_of(step.products, [&](const Product& product) {
      return !product.is_wgmma || product.shape.rows * product.shape.columns <= most;
    });
  });
}

int CostModel::cheapest_warps() const {
  int64_t stage_bytes = 1;
  for (const Step& step : steps_) stage_bytes = std::max(stage_bytes, step.loaded_bytes);
  const auto cost = [&](int warps) -> double {
    if (!holds_sums(warps)) return INFINITY;
    const double alone = cycles(warps, 1, std::clamp<int64_t>(room_ / stage_bytes, 2, kMaxStages));
    const int64_t half = (room_ - kStoreBufferBytes) / 2;
    return warps > kWarpsInGroup
               ? alone
               : std::min(alone, cycles(warps, 2, std::min<int64_t>(half / stage_bytes, kMaxStages)));
  };
  return std::ranges::min(std::array{kWarpsInGroup, 2 * kWarpsInGroup, kMaxWarpsBesideProducer}, {}, cost);
}

}  // namespace anytile::codegen::gpu
