#pragma once

#include "anytile/detail/arguments.h"

namespace anytile {
namespace runtime {
struct ThreadProgram;
}  // namespace runtime

/// A kernel that is written for one thread, for what tiles cannot express. An array is passed as the address
/// of its first element. Any other argument is passed as its bytes, so it must have exactly the parameter's
/// type.
class ANYTILE_API ThreadKernel {
 public:
  /// A `__global__` function, which NVRTC compiles for each GPU that launches it. `name` is as in C++, such
  /// as "add" or "add<float>". `options` are NVRTC's, such as "-I/usr/local/cuda/include".
  static ThreadKernel cuda(std::string source, std::string name, std::vector<std::string> options = {});
  /// From PTX, a cubin or a fatbin. `symbol` is mangled unless the function is `extern "C"`.
  static ThreadKernel cuda_binary(std::string image, std::string symbol);
  /// As `cuda`, for an AMD GPU and with hiprtc.
  static ThreadKernel hip(std::string source, std::string name, std::vector<std::string> options = {});
  /// From a code object, or a bundle of them as `hipcc --genco` writes it.
  static ThreadKernel hip_binary(std::string image, std::string symbol);
  /// A `__kernel` function in OpenCL C. `options` are those of clBuildProgram.
  static ThreadKernel opencl(std::string source, std::string name, std::string options = {});

 private:
  friend class Stream;

  explicit ThreadKernel(std::shared_ptr<const runtime::ThreadProgram> program)
      : program_(std::move(program)) {}

  detail::Handle<const runtime::ThreadProgram> program_;
};

/// The shape of a `ThreadKernel`'s thread block (CTA).
struct Block {
  detail::Extent x, y = 1, z = 1;
  /// For `extern __shared__`, or for a last `__local` parameter in OpenCL.
  detail::Extent shared_bytes = 0;
};

}  // namespace anytile
