// How fast a device runs anytile's own kernels. docs/devices.md gives the method.
#pragma once

#include <optional>

#include "anytile/device.h"
#include "ir/scalar.h"

namespace anytile::inventory {

struct Arithmetic {
  ir::Scalar scalar;  ///< Of the operands.
  bool is_mma;        ///< Otherwise it is element-wise.

  std::string name() const {
    return std::string(ir::name_of(scalar)) + (is_mma ? " MMAs" : " element-wise operations");
  }
  auto operator<=>(const Arithmetic&) const = default;
};

/// Operations a second; a multiply-add is two. This and the next are measured once in a process.
double measure_arithmetic(Device device, Arithmetic arithmetic);
/// Bytes read and written in a second.
double measure_bandwidth(Device device);
/// Seconds for a load that misses every cache.
double measure_latency(Device device);

struct Transfers {
  double to_device, to_host;  ///< In bytes a second.
};

/// Nothing for a device that works on the host's memory.
std::optional<Transfers> measure_transfers(Device device);

}  // namespace anytile::inventory
