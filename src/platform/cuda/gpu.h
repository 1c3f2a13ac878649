// NVIDIA GPUs. Nothing here needs the vendor's headers or libraries until it is called.
#pragma once

#include "codegen/target.h"
#include "platform/compiler.h"
#include "platform/cuda/targets.h"
#include "platform/gpu/api.h"

namespace anytile::platform::cuda {

const GpuApi& api();

/// Asks without starting the driver, which a process that later forks must not do.
bool has_gpu();
/// The version of CUDA that the driver has, or zero if there is no driver. This does not start it either.
int installed_driver_version();
int device_count();
std::string device_name(int device);

Properties properties_of(int device);
/// The device of this thread's context, or the first.
int current_device();
int device_of_address(uint64_t address);

/// `library` is the path of NVRTC; if empty, it is looked for. It needs no GPU.
std::unique_ptr<Compiler> nvrtc_compiler(const std::string& library, const codegen::Target& target,
                                         LineInfo line_info);
const Toolkit& toolkit_of(const std::string& library);
inline int nvrtc_version(const std::string& library) { return toolkit_of(library).version; }

/// Compiles a user's source. `name` is a C++ expression that names a `__global__` function.
Image compile_kernel(const std::string& library, const Architecture& target, const std::string& source,
                     const std::string& name, const std::vector<std::string>& options);

}  // namespace anytile::platform::cuda
