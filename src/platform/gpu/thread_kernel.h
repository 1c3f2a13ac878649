#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "platform/gpu/stream.h"

namespace anytile::platform {

/// A user's `__global__` function. It is loaded and unloaded as a `GpuKernel` is.
class GpuThreadKernel {
 public:
  /// `image_for` is asked once for each context, with its device. `name` is for messages.
  GpuThreadKernel(std::string name, std::function<Image(int device)> image_for)
      : name_(std::move(name)), image_for_(std::move(image_for)) {}

  void launch(const StreamScope& scope, const ThreadLaunch& launch) const;

 private:
  const ThreadFunction& load(const StreamScope& scope) const;

  std::string name_;
  std::function<Image(int)> image_for_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, ThreadFunction> loaded_;  ///< By context.
};

}  // namespace anytile::platform
