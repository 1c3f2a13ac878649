// NVIDIA's code formats: cubins and fatbins.
#pragma once

#include "platform/cuda/targets.h"

namespace anytile::platform::cuda {

struct FatbinEntry {
  Architecture architecture;
  std::string_view bytes;
};

/// The container that nvcc writes, uncompressed.
std::string fatbin(std::span<const FatbinEntry> entries);

/// Throws if a cubin or fatbin is shorter than its header says. The driver is given no length, and would read
/// on.
void require_whole(std::string_view image);

}  // namespace anytile::platform::cuda
