#pragma once

#include <memory>
#include <mutex>

#include "ir/launch.h"
#include "passes/memory_effects.h"
#include "passes/message_log.h"
#include "passes/static_memory.h"
#include "runtime/watcher.h"

namespace anytile::runtime {

constexpr int64_t kMaxBlocks = INT32_MAX;

/// One specialisation of a kernel, ready to run on one backend. Any thread may launch it.
class CompiledKernel {
 public:
  /// `gpu` matters to cuda and hip only. `code` spares compiling it.
  CompiledKernel(ir::Function function, Backend backend, int gpu, const TargetCode* code = nullptr);
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;

  void load(void* stream = nullptr) const { executable_->load(stream); }
  const passes::MemoryEffects& effects() const { return effects_; }

  /// Arrays that the backend cannot reach are copied there and back. A cuda or hip launch on arrays that are
  /// already on the GPU returns before it has finished, unless the kernel prints, asserts or has globals.
  void launch(const Launch& launch) const;

 private:
  void launch_with_own_memory(const Launch& launch) const;
  void report_messages(const Launch& launch, const LaunchMemory& memory, uint64_t log_offset) const;

  size_t parameter_count_;  ///< That a caller gives.
  Watcher watcher_;
  ir::Function function_;
  mutable passes::StaticMemory statics_;  ///< Its globals keep their values from launch to launch.
  mutable std::mutex globals_mutex_;
  passes::MemoryEffects effects_;
  passes::MessageLog log_;
  bool uses_log_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace anytile::runtime
