// How many threads work on one block of the grid.
#pragma once

#include "codegen/choices.h"
#include "gpu/transform/cost_model.h"
#include "gpu/transform/schedule.h"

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

int warps_for_wgmma(const CostModel& costs, const Choices& choices);

/// Where the target has clusters, tiles too large for one block's registers are shared out over one. Of the
/// schedule, only the products' instructions are read.
ThreadShape choose_threads(const ir::Function& function, const Target& target, const Choices& choices,
                           const CostModel& costs, const Schedule& schedule);

}  // namespace anytile::codegen::gpu
