#include "anytile/thread_kernel.h"

#include "platform/cuda/gpu.h"
#include "platform/cuda/images.h"
#include "platform/hip/code_object.h"
#include "platform/hip/hip.h"
#include "runtime/launch/native_target.h"
#include "runtime/launch/thread_program.h"
#include "support/support.h"

namespace anytile {
namespace {

namespace cuda = platform::cuda;
namespace hip = platform::hip;
using runtime::ThreadProgram;

constexpr int64_t kMaxBlockExtent = 1 << 16;

/// From the first element to the end of the last.
uint64_t bytes_after(const detail::Argument& array) {
  int64_t last = 0;
  for (size_t axis = 0; axis < array.rank; ++axis) {
    if (array.extent(axis) == 0) return 0;
    last += (array.extent(axis) - 1) * std::max<int64_t>(array.stride(axis), 0);
  }
  return (last + 1) * array.element_bytes;
}

std::string fault_on(Device device, const detail::Argument& argument) {
  if (argument.kind == detail::Argument::Kind::List)
    return "is a list of arrays, which only tile kernels take";
  if (argument.kind != detail::Argument::Kind::Array) return "";
  if (const char* fault = runtime::fault_of(argument)) return fault;
  if (const runtime::Place place = runtime::place_of(argument.device); place != runtime::place_of(device))
    return fmt::format("is on {}; copy it to a Buffer on {}", to_string(place), device.name());
  for (size_t axis = 0; device.backend() == Backend::OpenCl && axis < argument.rank; ++axis)
    if (argument.stride(axis) < 0)
      return "has a negative stride, and an OpenCL buffer starts at its first element";
  return "";
}

std::shared_ptr<ThreadProgram> for_gpu(Backend backend, std::string name,
                                       std::function<platform::Image(int)> image_for) {
  return std::make_shared<ThreadProgram>(std::in_place_type<platform::GpuThreadKernel>, backend,
                                         std::move(name), std::move(image_for));
}

std::shared_ptr<ThreadProgram> from_binary(Backend backend, const platform::Image& image) {
  return for_gpu(backend, image.symbol, [image](int /*device*/) { return image; });
}

}  // namespace

ThreadKernel ThreadKernel::cuda(std::string source, std::string name, std::vector<std::string> options) {
  auto compile = [source = std::move(source), name, options = std::move(options)](int device) {
    const runtime::Options settings = runtime::Options::from_environment();
    const std::string target = runtime::native_target(Backend::Cuda, device, settings).name;
    return cuda::compile_kernel(settings.nvrtc_library, *cuda::Architecture::named(target), source, name,
                                options);
  };
  return ThreadKernel(for_gpu(Backend::Cuda, std::move(name), std::move(compile)));
}

ThreadKernel ThreadKernel::cuda_binary(std::string image, std::string symbol) {
  cuda::require_whole(image);
  return ThreadKernel(from_binary(Backend::Cuda, {std::move(image), std::move(symbol)}));
}

ThreadKernel ThreadKernel::hip(std::string source, std::string name, std::vector<std::string> options) {
  auto compile = [source = std::move(source), name, options = std::move(options)](int device) {
    return hip::compile_kernel(runtime::Options::from_environment().hip_compiler,
                               hip::properties_of(device).target, source, name, options);
  };
  return ThreadKernel(for_gpu(Backend::Hip, std::move(name), std::move(compile)));
}

ThreadKernel ThreadKernel::hip_binary(std::string image, std::string symbol) {
  hip::require_whole(image);
  return ThreadKernel(from_binary(Backend::Hip, {std::move(image), std::move(symbol)}));
}

ThreadKernel ThreadKernel::opencl(std::string source, std::string name, std::string options) {
  return ThreadKernel(std::make_shared<ThreadProgram>(std::in_place_type<platform::opencl::ThreadKernel>,
                                                      Backend::OpenCl, std::move(name), std::move(source),
                                                      std::move(options)));
}

void ThreadProgram::launch(const Queue& queue, platform::ThreadLaunch launch,
                           detail::Arguments arguments) const {
  if (queue.device.backend() != backend)
    fail("kernel '{}' is written for {}, but the stream is on {}", name, name_of(backend),
         queue.device.name());
  if (std::ranges::min(launch.block) < 1 || std::ranges::max(launch.block) > kMaxBlockExtent ||
      launch.shared_bytes < 0)
    fail("a block of kernel '{}' cannot have ({}) threads and {} shared bytes", name,
         fmt::join(launch.block, ", "), launch.shared_bytes);
  launch.arguments.reserve(arguments.size());
  for (const detail::Argument& argument : arguments) {
    const bool is_array = argument.kind == detail::Argument::Kind::Array;
    if (const std::string fault = fault_on(queue.device, argument); !fault.empty())
      fail("argument {} of kernel '{}' {}", launch.arguments.size() + 1, name, fault);
    launch.arguments.push_back({argument.data, is_array ? bytes_after(argument) : argument.element_bytes,
                                is_array, argument.is_read_only});
  }
  if (const auto* for_gpu = std::get_if<platform::GpuThreadKernel>(&kernel))
    return for_gpu->launch(queue.gpu->enter(), launch);
  std::get<platform::opencl::ThreadKernel>(kernel).launch(launch);
}

}  // namespace anytile
