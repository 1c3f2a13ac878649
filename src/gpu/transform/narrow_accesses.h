// Why an access cannot move whole vectors, and what would let it.
#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// For a view whose first element is not known to be at a multiple of 16 bytes.
Obstacle misaligned_start(const KernelAnalysis& kernel, const analysis::View& view);

/// What in memory or in its mask keeps an access from moving `bytes` at a time in any layout.
std::optional<Obstacle> why_narrower_than(int64_t bytes, const KernelAnalysis& kernel, const Op& access);

}  // namespace anytile::gpu
