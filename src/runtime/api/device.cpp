#include "anytile/device.h"

#include <charconv>

#include "platform/cuda/gpu.h"
#include "runtime/launch/device.h"
#include "support/support.h"

namespace anytile {

Device Device::named(std::string_view name) {
  if (!name.starts_with("cuda:") && !name.starts_with("hip:")) return {runtime::choose_backend(name, {}), 0};
  const size_t colon = name.find(':');
  int index = -1;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + colon + 1, end, index).ptr != end || index < 0)
    fail("there is no device '{}'; a GPU is named by its number, such as {}:0", name, name.substr(0, colon));
  return {runtime::choose_backend(name.substr(0, colon), {}), index};
}

Device Device::preferred() {
  return {runtime::choose_backend({}, runtime::place_of(platform::cuda::has_gpu() ? cuda() : cpu())), 0};
}

std::vector<Device> Device::all() {
  std::vector<Device> devices;
  for (const runtime::DeviceReport& report : runtime::find_devices())
    if (report.is_usable) devices.push_back({report.backend, report.index});
  return devices;
}

std::string Device::name() const {
  const runtime::Place place = runtime::place_of(*this);
  return place.gpu ? to_string(place) : std::string(runtime::name_of(backend_));
}

std::string Device::description() const { return runtime::describe(backend_, index_); }

}  // namespace anytile
