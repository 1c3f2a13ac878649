#include "runtime/device.h"

#include "ir/support.h"
#include "platform/cuda/gpu.h"
#include "platform/host/host.h"
#include "platform/opencl/opencl.h"
#include "runtime/binary_cache.h"

namespace anytile::runtime {
namespace {

constexpr std::array<std::string_view, 4> kBackendNames{"check", "cpu", "cuda", "opencl"};

}  // namespace

std::string_view name_of(Backend backend) { return kBackendNames[static_cast<size_t>(backend)]; }

std::string to_string(Place place) { return place.gpu ? fmt::format("cuda:{}", *place.gpu) : "the host"; }

std::optional<std::string_view> requested_backend(std::optional<std::string_view> name) {
  const char* variable = name ? nullptr : std::getenv("ANYTILE_BACKEND");
  return variable && *variable ? variable : name;
}

Backend choose_backend(std::optional<std::string_view> name, Place arrays) {
  const bool from_environment = !name;
  name = requested_backend(name);
  if (!name) return arrays.gpu ? Backend::Cuda : Backend::Cpu;
  const auto* found = std::ranges::find(kBackendNames, *name);
  if (found == kBackendNames.end())
    fail("{} '{}' is not available; choose from {}", from_environment ? "ANYTILE_BACKEND" : "backend", *name,
         fmt::join(kBackendNames, ", "));
  return static_cast<Backend>(found - kBackendNames.begin());
}

std::vector<DeviceReport> find_devices() {
  const Options options = Options::from_environment();
  std::vector<DeviceReport> reports{{Backend::Check, true, "interpreter"}};
  const auto probe = [&](Backend backend, const auto& describe) {
    try {
      describe([&](std::string description) { reports.push_back({backend, true, std::move(description)}); });
    } catch (const Error& error) {
      reports.push_back({backend, false, error.what()});
    }
  };
  probe(Backend::Cpu, [&](const auto& report) {
    const codegen::Target target = platform::host::native_target();
    compiler_for(target, options);
    report(
        fmt::format("{} ({}, {} threads)", platform::host::processor_name(), target.name, options.threads));
  });
  probe(Backend::Cuda, [&](const auto& report) {
    for (int device = 0; device < platform::cuda::device_count(); ++device) {
      const codegen::Target target = platform::cuda::native_target(device);
      compiler_for(target, options);
      report(fmt::format("{} ({})", platform::cuda::device_name(device), target.name));
    }
  });
  probe(Backend::OpenCl, [&](const auto& report) {
    report(fmt::format("{} ({})", platform::opencl::device_name(),
                       platform::opencl::native_target(options.emulate_warps).name));
  });
  return reports;
}

}  // namespace anytile::runtime
