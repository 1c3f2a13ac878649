#include "runtime/launch/native_target.h"

#include "platform/cuda/gpu.h"
#include "platform/hip/hip.h"
#include "platform/host/host.h"
#include "platform/opencl/opencl.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace cuda = platform::cuda;

std::vector<cuda::Architecture> known_architectures() {
  std::vector<cuda::Architecture> known;
  for (const codegen::Target& target : codegen::targets())
    if (const auto architecture = cuda::Architecture::named(target.name)) known.push_back(*architecture);
  return known;
}

codegen::Target target_of(cuda::Architecture architecture) {
  architecture.is_virtual = false;
  return codegen::target_named(architecture.name());
}

cuda::Architecture requested_architecture(const std::string& name, const cuda::Properties& gpu,
                                          const cuda::Toolkit& toolkit) try {
  const std::optional<cuda::Architecture> architecture = cuda::Architecture::named(name);
  if (!architecture || architecture->name() != name) fail("it takes a name such as sm_90 or compute_80");
  target_of(*architecture);
  cuda::require_usable(gpu, toolkit, *architecture);
  return *architecture;
} catch (const Error& error) {
  fail("ANYTILE_CUDA_TARGET is '{}', but {}", name, error.what());
}

NativeTarget cuda_target(int index, const Options& options) {
  const cuda::Properties gpu = cuda::properties_of(index);
  const cuda::Toolkit& toolkit = cuda::toolkit_of(options.nvrtc_library);
  const cuda::Architecture architecture = options.cuda_target.empty()
                                              ? cuda::best_architecture(gpu, toolkit, known_architectures())
                                              : requested_architecture(options.cuda_target, gpu, toolkit);
  NativeTarget native{architecture.name(), target_of(architecture)};
  native.target.shared_bytes = std::min(native.target.shared_bytes, gpu.shared_bytes);
  return native;
}

NativeTarget hip_target(int index) {
  const std::string own = platform::hip::properties_of(index).target;
  for (const codegen::Target& target : codegen::targets())
    if (target.name == own) return {own, target};
  fail("hip:{} is a {}, for which anytile generates no code; {}", index, own,
       own.starts_with("gfx11") ? "set HSA_OVERRIDE_GFX_VERSION=11.0.0 to have it pass for a gfx1100"
                                : "use backend=\"opencl\"");
}

}  // namespace

NativeTarget native_target(Backend backend, int index, const Options& options) {
  if (backend == Backend::Cuda) return cuda_target(index, options);
  if (backend == Backend::Hip) return hip_target(index);
  const codegen::Target target = backend == Backend::Cpu
                                     ? platform::host::native_target(options.cpu_target)
                                     : platform::opencl::native_target(options.opencl_target);
  return {target.name, target};
}

}  // namespace anytile::runtime
