#pragma once

#include <string_view>

#include "codegen/target.h"

namespace anytile::estimate {

/// The GPU that stands for a target, with its maker's figures.
struct GpuModel {
  std::string_view target, name;
  int multiprocessors;
  int float_lanes;  ///< Of one multiprocessor, for f32.
  int f64_slowdown;
  double clock;        ///< In hertz, boosted.
  double memory_rate;  ///< In bytes a second.
  double tensor_rate;  ///< In operations a second, for dense f16.
};

/// Null if there is none.
const GpuModel* find_gpu_model(const codegen::Target& target);

/// Throws if there is none, and lists the targets that have one.
const GpuModel& gpu_model(const codegen::Target& target);

}  // namespace anytile::estimate
