// The first OpenCL device: a GPU if there is one.
#pragma once

#include <memory>
#include <mutex>

#include "codegen/generated_kernel.h"
#include "platform/thread_launch.h"

namespace anytile::platform::opencl {

std::string device_name();
/// Its `cl_device_id`.
const void* device_handle();
/// The one named, with the device's own limits. Given no name, it emulates warps on a CPU device.
codegen::Target native_target(std::string_view name);

/// Whether one work-group can acquire what another has released.
bool has_device_fence();

/// A clock that runs only while one of this thread's kernels does, as the device timed them. So it leaves out
/// the copies that every launch has.
double kernel_seconds();

/// The one buffer of a launch. Addresses in a kernel's arguments are offsets into it.
class Buffer {
 public:
  explicit Buffer(uint64_t bytes);

  void write(uint64_t offset, const void* from, uint64_t bytes) const;
  /// Waits for the launches before it.
  void read(void* to, uint64_t offset, uint64_t bytes) const;

 private:
  friend class Kernel;
  std::shared_ptr<void> memory_;
};

/// Built from source by the driver, which keeps its own cache on disk.
class Kernel {
 public:
  Kernel(const std::string& source, codegen::LaunchPlan plan);

  uint64_t workspace_bytes(const ir::Grid& grid) const { return launched(grid)[0] * plan_.workspace_bytes; }
  void launch(const Buffer& buffer, uint64_t workspace_offset, const ir::Grid& users_grid,
              ir::Arguments arguments) const;

 private:
  ir::Grid launched(const ir::Grid& grid) const;

  codegen::LaunchPlan plan_;
  std::shared_ptr<void> kernel_;
  mutable std::mutex mutex_;  ///< A kernel object holds its arguments.
  mutable bool has_run_ = false;
};

/// A user's `__kernel` function, built at its first launch. Its arrays are in the host's memory.
class ThreadKernel {
 public:
  ThreadKernel(std::string name, std::string source, std::string options)
      : name_(std::move(name)), source_(std::move(source)), options_(std::move(options)) {}

  /// Returns when it is done.
  void launch(const ThreadLaunch& launch) const;

 private:
  std::string name_, source_, options_;
  mutable std::shared_ptr<void> kernel_;
  mutable std::mutex mutex_;
};

}  // namespace anytile::platform::opencl
