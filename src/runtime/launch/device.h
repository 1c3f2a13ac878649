#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "anytile/device.h"
#include "platform/gpu/gpu.h"

namespace anytile::runtime {

using anytile::Backend;

std::string_view name_of(Backend backend);

/// Where memory is: on the host, or on a GPU.
struct Place {
  std::optional<platform::Gpu> gpu;
  bool operator==(const Place&) const = default;
};

std::string to_string(Place place);

/// Where a device's own memory is.
inline Place place_of(Backend backend, int index) {
  if (backend != Backend::Cuda && backend != Backend::Hip) return {};
  return {platform::Gpu{backend == Backend::Cuda ? platform::Vendor::Nvidia : platform::Vendor::Amd, index}};
}
inline Place place_of(Device device) { return place_of(device.backend(), device.index()); }
/// The device whose memory it is.
inline Device device_of(Place place) {
  if (!place.gpu) return Device::cpu();
  return place.gpu->vendor == platform::Vendor::Nvidia ? Device::cuda(place.gpu->index)
                                                       : Device::hip(place.gpu->index);
}

inline Device device_of(Backend backend, int index) {
  return backend == Backend::Check    ? Device::check()
         : backend == Backend::OpenCl ? Device::opencl()
                                      : device_of(place_of(backend, index));
}

/// Where a launch goes.
struct Destination {
  Backend backend;
  int gpu = 0;
  void* stream = nullptr;
  void* context = nullptr;  ///< The stream's, if it is known.
};

/// Waits for this thread's current GPU of each vendor whose library is in use.
void synchronize();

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

/// A diagnosis looks for /proc, /sys and /dev under `root`.
std::vector<DeviceReport> find_devices(const std::string& root = "/");

}  // namespace anytile::runtime
