#include "ops/hardware.h"

#include "platform/gpu/stream.h"
#include "platform/host/thread_pool.h"
#include "runtime/cache/once_map.h"
#include "runtime/launch/native_target.h"

namespace anytile::ops {

Hardware hardware_of(Device device) {
  using enum Hardware::Kind;
  if (device.backend() == Backend::Check) return {Interpreter};
  if (device.backend() == Backend::Cpu) return {Cpu};
  static const runtime::OnceMap<Hardware> known;
  return known.find_or_make(device.name(), [&] {
    const codegen::Target target =
        runtime::native_target(device.backend(), device.index(), runtime::Options::from_environment()).target;
    return std::make_unique<Hardware>(
        Hardware{target.has_wgmma ? Hopper : Gpu, device.backend() == Backend::OpenCl});
  });
}

int64_t processors_of(const On& stream) {
  constexpr int kWhereUnknown = 16;
  if (const auto gpu = runtime::place_of(stream.device).gpu)
    return platform::StreamScope(*gpu, stream.handle).multiprocessors();
  return stream.device.backend() == Backend::Cpu ? platform::host::available_threads() : kWhereUnknown;
}

}  // namespace anytile::ops
