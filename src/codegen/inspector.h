#pragma once

#include <set>

#include "ir/function.h"

namespace anytile::codegen {

/// A kernel at three points on its way to a GPU. An `origin` in the last two is one more than the number of a
/// value of the first.
struct GpuKernelStages {
  const ir::Function &tiles, &scheduled, &threads;
  const std::set<std::string>& followed_hints;
};

/// Is shown what code generation decided, for `anytile explain`. Nothing that it is given outlives the call.
class Inspector {
 public:
  virtual ~Inspector() = default;

  virtual void on_gpu_kernel(const GpuKernelStages& kernel) = 0;
  /// Once, before its accesses.
  virtual void on_cpu_kernel(const ir::Function& function) = 0;
  /// `run` neighbouring elements are moved together, or else used where they lie.
  virtual void on_cpu_access(const ir::Op& access, int64_t run, bool is_in_place) = 0;
};

}  // namespace anytile::codegen
