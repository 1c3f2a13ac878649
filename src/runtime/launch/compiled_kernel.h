#pragma once

#include <memory>

#include "analysis/memory_effects.h"
#include "anytile/choices.h"
#include "ir/launch.h"
#include "runtime/debug/watcher.h"
#include "runtime/launch/globals.h"
#include "transform/message_log.h"
#include "transform/static_memory.h"

namespace anytile::runtime {

constexpr int64_t kMaxBlocks = INT32_MAX;

/// One specialisation of a kernel, ready to run on one backend. Any thread may launch it.
class CompiledKernel {
 public:
  /// `gpu` matters to cuda and hip only. If `code` is given, it is loaded and nothing is compiled. The
  /// kernels of one module share their `globals`.
  CompiledKernel(ir::Function function, Backend backend, int gpu, const TargetCode* code = nullptr,
                 std::shared_ptr<ModuleGlobals> globals = std::make_shared<ModuleGlobals>());
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;

  void load(void* stream = nullptr) const { executable_->load(stream); }
  const ir::Function& function() const { return function_; }
  /// Whether `launch` would be checked, compared or saved.
  bool is_watched(const Launch& launch) const { return watcher_.wants(launch); }
  const analysis::MemoryEffects& effects() const { return effects_; }
  const ModuleGlobals& globals() const { return *globals_; }
  /// As given to the constructor.
  const TargetCode* stored_code() const { return stored_code_; }

  /// Arrays that the backend cannot reach are copied there and back. A cuda or hip launch on arrays that are
  /// already on the GPU returns before it has finished, unless the kernel prints, asserts or has globals.
  void launch(const Launch& launch) const;

 private:
  void launch_with_own_memory(const Launch& launch) const;
  void report_messages(const Launch& launch, const LaunchMemory& memory, uint64_t log_offset) const;

  size_t parameter_count_;  ///< Without those that passes add.
  const TargetCode* stored_code_;
  Watcher watcher_;
  ir::Function function_;
  mutable transform::StaticMemory statics_;  ///< Written only under the lock of `globals_`.
  std::shared_ptr<ModuleGlobals> globals_;
  analysis::MemoryEffects effects_;
  transform::MessageLog log_;
  bool uses_log_;
  std::unique_ptr<Executable> executable_;
};

std::unique_ptr<CompiledKernel> compile_kernel(ir::Function function, const Destination& destination,
                                               const Choices& choices);

}  // namespace anytile::runtime
