#pragma once

#include <functional>

#include "platform/cuda/gpu.h"
#include "platform/thread_launch.h"

namespace anytile::platform::cuda {

/// A user's `__global__` function. Like `Kernel`, it stays in each context that launches it.
class ThreadKernel {
 public:
  /// `image_for` is asked once for each context, with its device. `name` is for messages.
  ThreadKernel(std::string name, std::function<Image(int device)> image_for)
      : name_(std::move(name)), image_for_(std::move(image_for)) {}

  void launch(const StreamScope& scope, const ThreadLaunch& launch) const;

 private:
  struct Loaded {
    void* function = nullptr;
    std::optional<std::vector<size_t>> parameter_bytes;  ///< An old driver does not tell.
    int most_threads = 0;
    int most_shared_bytes = 0;
  };

  const Loaded& load(int device) const;

  std::string name_;
  std::function<Image(int)> image_for_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, Loaded> loaded_;  ///< By context.
};

}  // namespace anytile::platform::cuda
