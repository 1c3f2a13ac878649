#include "anytile/device.h"

#include <charconv>

#include "ir/support.h"
#include "platform/cuda/gpu.h"
#include "runtime/device.h"

namespace anytile {

Device Device::named(std::string_view name) {
  constexpr std::string_view kNumbered = "cuda:";
  if (!name.starts_with(kNumbered)) return {runtime::choose_backend(name, {}), 0};
  int index = -1;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kNumbered.size(), end, index).ptr != end || index < 0)
    fail("there is no device '{}'; a GPU is named by its number, such as cuda:0", name);
  return cuda(index);
}

Device Device::preferred() {
  return {runtime::choose_backend({}, platform::cuda::has_gpu() ? runtime::Place{0} : runtime::Place{}), 0};
}

std::vector<Device> Device::all() {
  std::vector<Device> devices;
  for (const runtime::DeviceReport& report : runtime::find_devices())
    if (report.is_usable) devices.push_back({report.backend, report.index});
  return devices;
}

std::string Device::name() const {
  return backend_ == Backend::Cuda ? runtime::to_string(runtime::Place{index_})
                                   : std::string(runtime::name_of(backend_));
}

std::string Device::description() const { return runtime::describe(backend_, index_); }

}  // namespace anytile
