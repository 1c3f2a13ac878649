// Puts into words what code generation decided.
#pragma once

#include "codegen/inspector.h"
#include "codegen/target.h"
#include "explain/sheet.h"

namespace anytile::explain {

class Account final : public codegen::Inspector {
 public:
  Account(const codegen::Target& target, Sheet& sheet) : target_(target), sheet_(sheet) {}

  // gpu_account.cpp
  void on_gpu_kernel(codegen::GpuKernelStages stages) override;
  // account.cpp
  void on_cpu_kernel(const ir::Function& function) override;
  void on_cpu_access(const ir::Op& access, int64_t run, bool is_in_place) override;
  void on_cpu_mma(const ir::Op& mma, bool is_direct) override;

  /// The kernel as it was lowered. `Step::access` is a value of it.
  const ir::Function& function() const { return function_; }
  const std::optional<codegen::GpuKernelStages>& gpu_kernel() const { return gpu_kernel_; }

  /// `function` is the kernel as it was given, before any pass.
  void add_unfollowed_hints(const ir::Function& function) const;

 private:
  const codegen::Target& target_;
  Sheet& sheet_;
  ir::Function function_;
  std::optional<codegen::GpuKernelStages> gpu_kernel_;
};

/// "load f32[64, 64]"
std::string name_of(const ir::Function& function, const ir::Op& op);
/// Accesses to so few elements are not worth a note.
constexpr int64_t kTileWorthANote = 32;

}  // namespace anytile::explain
