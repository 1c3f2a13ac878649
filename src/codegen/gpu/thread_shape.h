// How many threads work on one block of the grid.
#pragma once

#include "codegen/choices.h"
#include "codegen/gpu/kernel_analysis.h"
#include "codegen/gpu/matrix_layouts.h"

namespace anytile::codegen::gpu {

/// The registers of a thread in each role, when a whole warpgroup produces and gives up most of its own.
struct RegisterBudget {
  int producer, compute;
};

/// Three warpgroups start with 168 registers a thread, and five with 96. They share out the same total.
constexpr RegisterBudget register_budget(int compute_warps) {
  return compute_warps > 2 * kWarpsInGroup ? RegisterBudget{32, 112} : RegisterBudget{40, 232};
}

constexpr int kMaxWarpsBesideProducer = 4 * kWarpsInGroup;

int warps_for_wgmma(const ir::Function& function, const Choices& choices);

/// With `may_span_blocks`, tiles too large for one block's registers are shared out over a cluster.
ThreadShape choose_threads(const ir::Function& function, const Target& target, const Choices& choices,
                           bool uses_wgmma, bool may_span_blocks);

}  // namespace anytile::codegen::gpu
