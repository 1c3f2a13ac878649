#include "anytile/thread_kernel.h"

#include "ir/support.h"
#include "platform/cuda/images.h"
#include "runtime/native_target.h"
#include "runtime/thread_program.h"

namespace anytile {
namespace {

namespace cuda = platform::cuda;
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

}  // namespace

ThreadKernel ThreadKernel::cuda(std::string source, std::string name, std::vector<std::string> options) {
  auto compile = [source = std::move(source), name, options = std::move(options)](int device) {
    const runtime::Options settings = runtime::Options::from_environment();
    const std::string target = runtime::native_target(Backend::Cuda, device, settings).name;
    return cuda::compile_kernel(settings.nvrtc_library, *cuda::Architecture::named(target), source, name,
                                options);
  };
  return ThreadKernel(std::make_shared<ThreadProgram>(std::in_place_type<cuda::ThreadKernel>, std::move(name),
                                                      std::move(compile)));
}

ThreadKernel ThreadKernel::cuda_binary(std::string image, std::string symbol) {
  cuda::require_whole(image);
  auto give = [whole = cuda::Image{std::move(image), symbol}](int /*device*/) { return whole; };
  return ThreadKernel(std::make_shared<ThreadProgram>(std::in_place_type<cuda::ThreadKernel>,
                                                      std::move(symbol), std::move(give)));
}

ThreadKernel ThreadKernel::opencl(std::string source, std::string name, std::string options) {
  return ThreadKernel(std::make_shared<ThreadProgram>(std::in_place_type<platform::opencl::ThreadKernel>,
                                                      std::move(name), std::move(source),
                                                      std::move(options)));
}

void ThreadProgram::launch(const Queue& queue, platform::ThreadLaunch launch,
                           detail::Arguments arguments) const {
  const auto* for_cuda = std::get_if<cuda::ThreadKernel>(&kernel);
  if (queue.device.backend() != (for_cuda ? Backend::Cuda : Backend::OpenCl))
    fail("kernel '{}' is written for {}, but the stream is on {}", name, for_cuda ? "cuda" : "opencl",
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
  if (for_cuda) return for_cuda->launch(queue.gpu->enter(), launch);
  std::get<platform::opencl::ThreadKernel>(kernel).launch(launch);
}

}  // namespace anytile
