// What a launch asks of each part of a GPU.
#pragma once

#include "codegen/inspector.h"
#include "estimate/gpu_model.h"
#include "estimate/traffic.h"

namespace anytile::estimate {

enum class Resource : uint8_t {
  Memory,
  L2,
  TensorCores,
  SharedMemory,  ///< And L1, which has the same banks.
  Instructions,
  SpecialFunctions,
  Latency,    ///< One warp's way through a tile block, with all its waits.
  Pipelines,  ///< The time to refill their stages.
  Starts,     ///< Of CTAs.
};
constexpr size_t kResourceCount = 9;

struct Demand {
  Resource resource;
  double cycles;  ///< Of one multiprocessor, summed over the launch.
  ir::Location location = {};
  codegen::Waste waste = codegen::Waste::None;  ///< If another kernel would not need them.
};

/// Each thread of the kernel has `spilled_bytes` in local memory.
std::vector<Demand> demands_of(const codegen::GpuKernelStages& kernel, const codegen::Target& target,
                               const Work& work, const Traffic& traffic, int64_t spilled_bytes);

}  // namespace anytile::estimate
