// Which code an NVIDIA GPU, its driver and an NVRTC agree on.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace anytile::platform::cuda {

/// "sm_80" is machine code, and "compute_90a" is PTX that only that very architecture can run.
struct Architecture {
  int capability = 0;  ///< Ten times the major number, plus the minor.
  bool is_virtual = false;
  bool is_specific = false;

  static std::optional<Architecture> named(std::string_view target);
  std::string name() const;
  /// Of two that a GPU can run, the greater is the better.
  auto merit() const { return std::tuple(!is_virtual, capability, is_specific); }
};

struct Properties {
  int capability = 0;      ///< Ten times the major number, plus the minor.
  int driver_version = 0;  ///< 12040 for CUDA 12.4.
  int64_t shared_bytes = 0;

  std::string target() const { return Architecture{capability, false, capability == 90}.name(); }
};

/// An NVRTC.
struct Toolkit {
  int version = 0;  ///< 12040 for CUDA 12.4.
  std::vector<int> capabilities;

  bool knows(const Architecture& architecture) const;
  /// Throws, with the cure, unless it does.
  void require(const Architecture& architecture) const;
};

bool can_run(const Properties& gpu, const Architecture& code, int toolkit_version);

/// The best architecture that can be compiled and run, among the sm_ targets in `known` and their compute_
/// forms. Throws, with the cure, if there is none.
Architecture best_architecture(const Properties& gpu, const Toolkit& toolkit,
                               std::span<const Architecture> known);

/// Throws, with the cure, unless `code` can be compiled and run.
void require_usable(const Properties& gpu, const Toolkit& toolkit, const Architecture& code);

}  // namespace anytile::platform::cuda
