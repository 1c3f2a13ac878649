#pragma once

#include "ir/function.h"

namespace anytile::codegen {
namespace gpu {
struct KernelAnalysis;
struct Schedule;
struct LayoutAssignment;
struct ThreadProgram;
}  // namespace gpu

/// Is shown what code generation decided, for `anytile explain`. Nothing that it is given outlives the call.
class Inspector {
 public:
  virtual ~Inspector() = default;

  /// Once, for the lowering that fits.
  virtual void on_gpu_kernel(const gpu::KernelAnalysis& kernel, const gpu::Schedule& schedule,
                             const gpu::LayoutAssignment& layouts, const gpu::ThreadProgram& program) = 0;
  /// Once, before its accesses.
  virtual void on_cpu_kernel(const ir::Function& function) = 0;
  /// `run` neighbouring elements are moved together, or else used where they lie.
  virtual void on_cpu_access(const ir::Op& access, int64_t run, bool is_in_place) = 0;
};

}  // namespace anytile::codegen
