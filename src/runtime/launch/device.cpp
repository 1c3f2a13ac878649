#include "runtime/launch/device.h"

#include "platform/gpu/api.h"
#include "platform/gpu/deferred_errors.h"
#include "platform/gpu/retired.h"
#include "platform/host/host.h"
#include "platform/host/thread_pool.h"
#include "platform/opencl/opencl.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/diagnosis.h"
#include "runtime/launch/native_target.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

constexpr std::array<std::string_view, 5> kBackendNames{"check", "cpu", "cuda", "opencl", "hip"};

}  // namespace

std::string_view name_of(Backend backend) { return kBackendNames[static_cast<size_t>(backend)]; }

std::string to_string(Place place) { return place.gpu ? to_string(*place.gpu) : "the host"; }

void synchronize() {
  for (const platform::Vendor vendor : {platform::Vendor::Nvidia, platform::Vendor::Amd})
    if (api_of(vendor).is_in_use()) api_of(vendor).synchronize_thread(platform::Streams::All);
  platform::release_retired();
  platform::raise_deferred_errors();
}

std::optional<std::string_view> requested_backend(std::optional<std::string_view> name) {
  const char* variable = name ? nullptr : std::getenv("ANYTILE_BACKEND");
  return variable && *variable ? variable : name;
}

Backend choose_backend(std::optional<std::string_view> name, Place arrays) {
  const bool from_environment = !name;
  name = requested_backend(name);
  if (!name) return device_of(arrays).backend();
  const auto* found = std::ranges::find(kBackendNames, *name);
  if (found == kBackendNames.end())
    fail("{} '{}' is not available; choose from {}", from_environment ? "ANYTILE_BACKEND" : "backend", *name,
         fmt::join(kBackendNames, ", "));
  return static_cast<Backend>(found - kBackendNames.begin());
}

std::string describe(Backend backend, int index) {
  if (backend == Backend::Check) return "interpreter";
  const Options options = Options::from_environment();
  const auto [name, target] = native_target(backend, index, options);
  if (backend == Backend::OpenCl) return fmt::format("{} ({})", platform::opencl::device_name(), name);
  compiler_for(target, options);
  return backend == Backend::Cpu
             ? fmt::format("{} ({}, {} threads)", platform::host::processor_name(), name,
                           options.threads > 0 ? options.threads : platform::host::available_threads())
             : fmt::format("{} ({})", api_of(place_of(backend, index).gpu->vendor).device_name(index), name);
}

std::vector<DeviceReport> find_devices(const std::string& root) {
  Options::from_environment();  // A bad setting is no fault of a device.
  std::vector<DeviceReport> reports;
  for (const Backend backend : {Backend::Check, Backend::Cpu, Backend::Cuda, Backend::OpenCl, Backend::Hip}) {
    const std::optional<platform::Gpu> gpu = place_of(backend, 0).gpu;
    int count = 0;
    try {
      count = gpu ? api_of(gpu->vendor).device_count() : 1;
    } catch (const Error& error) {
      reports.push_back({backend, 0, false, diagnosed(gpu->vendor, error.what(), root)});
    }
    for (int index = 0; index < count; ++index) try {
        reports.push_back({backend, index, true, describe(backend, index)});
      } catch (const Error& error) {
        reports.push_back({backend, index, false, error.what()});
      }
  }
  return reports;
}

}  // namespace anytile::runtime
