#pragma once

#include <set>

#include "codegen/note.h"
#include "ir/function.h"

namespace anytile::codegen {

/// A kernel at three points on its way to a GPU. An `origin` in the last two is one more than the number of a
/// value of the first.
struct GpuKernelStages {
  ir::Function tiles, scheduled, threads;
  std::set<std::string> followed_hints;
  Notes minor_notes;  ///< Of what seldom costs time.
};

/// Is shown what code generation decided, to explain a kernel or estimate its time. No reference outlives its
/// call.
class Inspector {
 public:
  virtual ~Inspector() = default;

  virtual void on_gpu_kernel(GpuKernelStages kernel) = 0;
  /// Once, before its accesses.
  virtual void on_cpu_kernel(const ir::Function& /*function*/) {}
  /// `run` neighbouring elements are moved together, or else used where they lie.
  virtual void on_cpu_access(const ir::Op& /*access*/, int64_t /*run*/, bool /*is_in_place*/) {}
  /// A direct MMA does not pack its operands.
  virtual void on_cpu_mma(const ir::Op& /*mma*/, bool /*is_direct*/) {}
};

}  // namespace anytile::codegen
