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
  void on_gpu_kernel(const codegen::gpu::KernelAnalysis& kernel, const codegen::gpu::Schedule& schedule,
                     const codegen::gpu::LayoutAssignment& layouts,
                     const codegen::gpu::ThreadProgram& program) override;
  // account.cpp
  void on_cpu_kernel(const ir::Function& function) override;
  void on_cpu_access(const ir::Op& access, int64_t run, bool is_in_place) override;

  /// As it was lowered. `Step::access` is a value of it.
  const ir::Function& function() const { return function_; }

 private:
  void add_cpu_product(const ir::Op& product);

  const codegen::Target& target_;
  Sheet& sheet_;
  ir::Function function_;
};

/// "load f32[64, 64]"
std::string name_of(const ir::Function& function, const ir::Op& op);
/// Why an access has no neighbours in memory.
codegen::Obstacle lack_of_neighbours(const ir::Op& access);
/// Accesses to so few elements are not worth a note.
constexpr int64_t kTileWorthANote = 32;

/// Of the kernel as it was given.
void add_unfollowed_hints(const ir::Function& function, const codegen::Target& target, codegen::Notes& notes);

/// How many times longer than it might a warp's access to shared memory takes. `lane_offsets` are in bytes.
int bank_conflicts(const codegen::gpu::LinearMap& lane_offsets, int64_t bytes);

}  // namespace anytile::explain
