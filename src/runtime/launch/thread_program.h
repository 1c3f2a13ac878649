#pragma once

#include <variant>

#include "platform/gpu/thread_kernel.h"
#include "platform/opencl/opencl.h"
#include "runtime/launch/queue.h"

namespace anytile::runtime {

/// The implementation of the public `ThreadKernel`.
struct ThreadProgram {
  template <typename Kernel, typename... Parts>
  ThreadProgram(std::in_place_type_t<Kernel> type, Backend own_backend, std::string own_name, Parts... parts)
      : backend(own_backend), name(std::move(own_name)), kernel(type, name, std::move(parts)...) {}

  void launch(const Queue& queue, platform::ThreadLaunch launch, detail::Arguments arguments) const;

  Backend backend;
  std::string name;
  std::variant<platform::GpuThreadKernel, platform::opencl::ThreadKernel> kernel;
};

}  // namespace anytile::runtime
