#pragma once

#include "platform/cuda/gpu.h"

namespace anytile::platform::cuda {

/// A compiled kernel, as a cubin or PTX. It is loaded into each context that launches it, and stays there,
/// because a launch in flight or a captured graph may outlive this object.
class Kernel {
 public:
  Kernel(std::string cubin, codegen::LaunchPlan plan) : cubin_(std::move(cubin)), plan_(std::move(plan)) {}

  /// Enqueues it and returns.
  void launch(const StreamScope& scope, const ir::Grid& users_grid, ir::Arguments arguments) const;

  struct Loaded {
    void* function = nullptr;
    int64_t resident_blocks = 0;
    int64_t resident_in_clusters = 0;
  };

  /// Into the current context, unless it is there. A launch does this itself.
  Loaded load(int device) const;

 private:
  std::string cubin_;
  codegen::LaunchPlan plan_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, Loaded> loaded_;  ///< By context.
};

}  // namespace anytile::platform::cuda
