// What a captured launch needs for as long as its graph lives.
#pragma once

#include "platform/cuda/driver.h"

namespace anytile::platform::cuda {

/// A capture in progress.
class Capture {
 public:
  /// Nothing if the stream is not capturing.
  static std::optional<Capture> of(CUstream stream);

  /// Keeps a resource until the graph, its clones and their executables are destroyed, and their launches
  /// have finished.
  void keep(std::shared_ptr<void> resource) const;

  /// As `GpuApi::allocate_in_order`. The memory is the graph's own: a graph with a node that allocates could
  /// be neither cloned nor nested.
  std::shared_ptr<void> allocate(uint64_t bytes) const;

 private:
  CUstream stream_ = nullptr;
  cuuint64_t id_ = 0;
  CUgraph graph_ = nullptr;
};

}  // namespace anytile::platform::cuda
