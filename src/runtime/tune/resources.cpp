#include "runtime/tune/resources.h"

#include <cuda_occupancy.h>
#include "platform/cuda/cubin.h"
#include "platform/cuda/targets.h"
#include "runtime/cache/binary_cache.h"

namespace anytile::runtime {
namespace {

void add_nvidia_occupancy(const codegen::Target& target, const codegen::LaunchPlan& plan,
                          Resources& resources) {
  const int capability = platform::cuda::Architecture::named(target.name)->capability;
  const bool is_for_data_centres = capability == 80 || (capability >= 90 && capability < 110);
  const int threads = plan.threads * plan.blocks_per_cta;
  cudaOccDeviceProp gpu;
  gpu.computeMajor = capability / 10;
  gpu.computeMinor = capability % 10;
  gpu.numSms = 1;
  gpu.warpSize = target.lanes;
  gpu.maxThreadsPerBlock = target.max_threads;
  gpu.maxThreadsPerMultiprocessor = is_for_data_centres ? 2048 : capability == 75 ? 1024 : 1536;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 64 << 10;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin =
      codegen::target_named(target.name).shared_bytes;  // `target` has less if it is virtual.
  gpu.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
  gpu.sharedMemPerMultiprocessor = gpu.sharedMemPerBlockOptin + gpu.reservedSharedMemPerBlock;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = threads;
  kernel.numRegs = resources.registers;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = plan.shared_bytes;
  kernel.numBlockBarriers = 1;
  const cudaOccDeviceState state;
  cudaOccResult result{};
  if (const cudaOccError error =
          cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, plan.shared_bytes))
    fail("NVIDIA's occupancy calculator gave error {}", static_cast<int>(error));

  for (const auto& [factor, name] : {std::pair(OCC_LIMIT_WARPS, "warps"),
                                     {OCC_LIMIT_REGISTERS, "registers"},
                                     {OCC_LIMIT_SHARED_MEMORY, "shared memory"},
                                     {OCC_LIMIT_BLOCKS, "the number of CTAs"}})
    if (result.limitingFactors & factor) resources.limits.emplace_back(name);
  resources.ctas = result.activeBlocksPerMultiprocessor;
  resources.most_warps = gpu.maxThreadsPerMultiprocessor / target.lanes;
}

/// LLVM ends a kernel's assembly with comments such as "; NumVgprs: 84".
Resources amd_resources(const std::string& assembly, const codegen::Target& target,
                        const codegen::LaunchPlan& plan) {
  const auto figure = [&](std::string_view name) {
    const std::string label = fmt::format("; {}: ", name);
    const size_t at = assembly.rfind(label);
    return at == std::string::npos
               ? 0
               : static_cast<int>(std::strtol(assembly.c_str() + at + label.size(), nullptr, 10));
  };
  // A compute unit has four SIMDs and 64 KiB. With waves of 32 lanes, a workgroup runs on a pair of units
  // that have two SIMDs each.
  const bool is_pair = target.lanes == 32;
  const int waves = plan.threads / target.lanes, most_waves = is_pair ? 64 : 32;
  const int64_t by_waves = 4 * figure("Occupancy") / waves,
                by_memory = (is_pair ? 128 << 10 : 64 << 10) / std::max<int64_t>(plan.shared_bytes, 1),
                ctas = std::min(by_waves, by_memory);
  return {std::max(figure("NumVgprs"), figure("TotalNumVgprs")),
          figure("ScratchSize"),
          ctas,
          most_waves,
          {ctas * waves == most_waves ? "waves"
           : ctas == by_memory        ? "shared memory"
                                      : "registers"}};
}

}  // namespace

Resources resources_of(const codegen::GeneratedKernel& kernel, const codegen::Target& target) {
  const Options options = Options::from_environment();
  const std::unique_ptr<platform::Compiler> compiler = compiler_for(target, options);
  if (target.dialect == codegen::Dialect::Hip)
    return amd_resources(compiler->compile(kernel.source, platform::Compiler::Output::Assembly).bytes, target,
                         kernel.plan);
  const auto [registers, local_bytes] =
      platform::cuda::resources_in(cached_binary(*compiler, kernel.source, options.cache_directory));
  Resources resources{registers, local_bytes};
  add_nvidia_occupancy(target, kernel.plan, resources);
  return resources;
}

}  // namespace anytile::runtime
