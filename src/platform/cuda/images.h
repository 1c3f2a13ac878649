// NVIDIA's names for targets, and its files of code.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace anytile::platform::cuda {

/// "sm_80" is machine code, and "compute_90a" is PTX that only that very architecture can run.
struct Architecture {
  int capability = 0;  ///< Ten times the major number, plus the minor.
  bool is_virtual = false;
  bool is_specific = false;

  static std::optional<Architecture> named(std::string_view target);
};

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
