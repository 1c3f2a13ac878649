#include "platform/gpu/deferred_errors.h"

#include <atomic>
#include <mutex>

#include "support/support.h"

namespace anytile::platform {
namespace {

/// Flags are only ever added, so that every launch can read them with no lock.
struct Flag {
  Gpu gpu;
  uint64_t context;
  const char* message;
  MappedMemory memory;
  const Flag* next;
};

std::atomic<const Flag*> newest = nullptr;

}  // namespace

uint64_t error_flag(const StreamScope& scope, const char* message) {
  const Gpu gpu = scope.gpu();
  const uint64_t context = scope.api().context_id(scope.state());
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const Flag* flag = newest; flag; flag = flag->next)
    if (flag->gpu == gpu && flag->context == context && flag->message == message)
      return flag->memory.on_device;
  newest = new Flag{gpu, context, message, scope.api().map_host_page(scope.state()), newest};
  return newest.load()->memory.on_device;
}

void raise_deferred_errors() {
  for (const Flag* flag = newest; flag; flag = flag->next) {
    const std::atomic_ref word(*static_cast<int32_t*>(flag->memory.on_host));
    if (word.load(std::memory_order_relaxed) != 0 && word.exchange(0) != 0)
      fail("{}. This happened in an earlier call on {}, which gave NaN for that row", flag->message,
           to_string(flag->gpu));
  }
}

}  // namespace anytile::platform
