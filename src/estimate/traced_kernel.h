#pragma once

#include <map>

#include "codegen/inspector.h"
#include "gpu/transform/kernel_analysis.h"

namespace anytile::estimate {

/// What the schedule made of each operation of the tile IR.
struct TracedKernel {
  explicit TracedKernel(const codegen::GpuKernelStages& stages);

  /// The operation of `tiles` that a later one was made for, if any.
  const ir::Op* origin_of(const ir::Op& op) const;

  const gpu::KernelAnalysis tiles;
  const analysis::Dataflow threads;
  /// Of the accesses that threads do, the MMAs, the reductions and the scans.
  std::map<const ir::Op*, ir::Layout> layouts;
  std::set<const ir::Op*> by_cp_async;
  std::set<const ir::Op*> started_ahead;  ///< Loads into registers, for the next trip of their loop.
  std::set<const ir::Op*> with_layout_conversions, without_tensor_cores;
};

/// The tile of an access, the result of an MMA, or what is reduced or scanned.
ir::Value tile_in(const ir::Op& op);

/// The degree of bank conflict of an access to shared memory in the thread IR, where each lane moves `bytes`.
/// It is 1 for none.
int bank_conflicts(const ir::Op& access, int64_t bytes);

}  // namespace anytile::estimate
