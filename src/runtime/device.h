#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "anytile/device.h"

namespace anytile::runtime {

using anytile::Backend;

std::string_view name_of(Backend backend);

/// Where memory is: on the host, or on the NVIDIA GPU with this number.
struct Place {
  std::optional<int> gpu;
  bool operator==(const Place&) const = default;
};

std::string to_string(Place place);

/// `name`, or else what ANYTILE_BACKEND says.
std::optional<std::string_view> requested_backend(std::optional<std::string_view> name);
/// The one requested, or else the one for where the arrays are.
Backend choose_backend(std::optional<std::string_view> name, Place arrays);

/// The device and its target. Throws if it cannot compile and run kernels.
std::string describe(Backend backend, int index);

struct DeviceReport {
  Backend backend;
  int index;
  bool is_usable;
  std::string description;  ///< The device and its target, or why the backend cannot be used.
};

std::vector<DeviceReport> find_devices();

}  // namespace anytile::runtime
