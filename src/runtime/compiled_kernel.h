#pragma once

#include <memory>

#include "ir/launch.h"
#include "passes/memory_effects.h"
#include "passes/message_log.h"
#include "runtime/executable.h"

namespace anytile::runtime {

constexpr int64_t kMaxBlocks = INT32_MAX;

/// One specialisation of a kernel, ready to run on one backend. Any thread may launch it.
class CompiledKernel {
 public:
  /// `gpu` matters to the cuda backend only.
  CompiledKernel(ir::Function function, Backend backend, int gpu);
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;

  void mark_written_arrays(ir::Signature& signature) const;

  /// Arrays that the backend cannot reach are copied there and back. A cuda launch on arrays that are
  /// already on the GPU returns before it has finished, unless the kernel prints or asserts.
  void launch(const Launch& launch) const;

 private:
  void report_messages(const Launch& launch, const LaunchMemory& memory, uint64_t log_offset) const;

  ir::Function function_;
  passes::MemoryEffects effects_;
  passes::MessageLog log_;
  bool uses_log_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace anytile::runtime
