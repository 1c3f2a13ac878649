// AMD GPUs. Nothing here needs the vendor's libraries until it is called.
#pragma once

#include "platform/compiler.h"
#include "platform/gpu/api.h"

namespace anytile::platform::hip {

const GpuApi& api();

struct Properties {
  std::string target;       ///< Such as "gfx942", without its features.
  int runtime_version = 0;  ///< 60342134 for HIP 6.3.42134.
  int multiprocessors = 0;
  int shared_bytes = 0;
};

Properties properties_of(int device);

/// `program` is the path of hiprtc or of clang. If it is empty, hiprtc makes the binaries where it is found,
/// and clang the rest. Neither needs a GPU.
std::unique_ptr<Compiler> compiler(const std::string& program, const std::string& target);

/// Compiles a user's source, with hiprtc. `name` is a C++ expression that names a `__global__` function.
Image compile_kernel(const std::string& program, const std::string& target, const std::string& source,
                     const std::string& name, const std::vector<std::string>& options);

}  // namespace anytile::platform::hip
