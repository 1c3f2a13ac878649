#pragma once

#include <memory>

#include "ir/function.h"
#include "ir/launch.h"
#include "runtime/device.h"

namespace anytile::runtime {

constexpr int64_t kMaxBlocks = INT32_MAX;

struct Launch {
  ir::Grid grid;
  ir::Arguments arguments;
  Device arrays;
  void* stream = nullptr;  ///< A CUDA stream, where the arrays or the backend have use for one.
};

/// One specialisation of a kernel, ready to run on one backend. Any thread may launch it.
class CompiledKernel {
 public:
  /// Fills in which arrays of `signature` are written. `gpu` matters to the cuda backend only.
  static std::unique_ptr<CompiledKernel> compile(ir::Function function, ir::Signature signature,
                                                 Backend backend, int gpu);

  explicit CompiledKernel(ir::Signature signature) : signature_(std::move(signature)) {}
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;
  virtual ~CompiledKernel() = default;

  const ir::Signature& signature() const { return signature_; }

  /// Arrays that the backend cannot reach are copied there and back. Only a cuda launch on arrays that
  /// are already on the GPU returns before it has finished.
  void launch(const Launch& launch) const {
    if (ir::block_count(launch.grid) > 0) run(launch);
  }

 private:
  virtual void run(const Launch& launch) const = 0;

  ir::Signature signature_;
};

}  // namespace anytile::runtime
