#include "runtime/launch/executable.h"

#include <atomic>
#include <cstdio>

#include "analysis/memory_effects.h"
#include "compiler/generate.h"
#include "gpu/layout/mma_layouts.h"
#include "ir/text.h"
#include "platform/cuda/gpu.h"
#include "platform/opencl/opencl.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/backends.h"
#include "runtime/launch/failures.h"
#include "runtime/launch/native_target.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace cuda = platform::cuda;
namespace opencl = platform::opencl;

void mention_older_mmas(const ir::Function& function, int gpu) {
  constexpr int kBlackwell = 100;
  bool has_mma = false;
  ir::walk(function.body,
           [&](const ir::Op& op) { has_mma |= gpu::is_mma(op) || op.code == ir::Opcode::MmaFScaled; });
  static std::atomic_flag said;
  if (has_mma && cuda::properties_of(gpu).capability >= kBlackwell && !said.test_and_set())
    std::fputs(
        "anytile: on this GPU MMAs take the older path, mma.sync, and not Blackwell's own instructions\n",
        stderr);
}

std::unique_ptr<Executable> load(const ir::Function& function, std::string binary, codegen::LaunchPlan plan,
                                 Backend backend, int gpu, const Options& options) {
  if (backend == Backend::Cpu) return cpu_executable(binary, plan, options.threads);
  return gpu_executable(function, std::move(binary), std::move(plan), *place_of(backend, gpu).gpu);
}

}  // namespace

std::unique_ptr<Executable> make_executable(const ir::Function& function, Backend backend, int gpu,
                                            const TargetCode* code) {
  const Options options = Options::from_environment();
  if (backend == Backend::Cuda) mention_older_mmas(function, gpu);
  if (code) return load(function, code->bytes, code->plan, backend, gpu, options);
  const transform::Dump dump = options.dump_for(function.name);
  if (backend == Backend::Check) {
    transform::require_supported(function);
    if (dump) dump("input", ir::print(function));
    return check_executable(function);
  }

  if (backend == Backend::OpenCl && analysis::relies_on_acquire(function) && !opencl::has_device_fence())
    fail(
        "kernel '{}' passes data between blocks by acquire and release, which the OpenCL device {} does not "
        "have; use another backend, or relaxed atomics if nothing depends on their order",
        function.name, opencl::device_name());
  const NativeTarget native = native_target(backend, gpu, options);
  const codegen::Target& target = native.target;
  try {
    codegen::GeneratedKernel generated = codegen::generate(function, target, dump);
    if (backend == Backend::OpenCl) return opencl_executable(generated);
    std::string binary = cached_binary(*compiler_for(target, options), generated.source,
                                       options.cache_directory, native.output());
    return load(function, std::move(binary), std::move(generated.plan), backend, gpu, options);
  } catch (...) {
    rethrow_with_reproducer(function, native.name);
  }
}

}  // namespace anytile::runtime
