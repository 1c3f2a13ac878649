#include "platform/gpu/retired.h"

#include <atomic>
#include <mutex>
#include <vector>

namespace anytile::platform {
namespace {

struct Retired {
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> resources;
};

Retired& retired() {
  static Retired& only = *new Retired;  // A driver's thread may use it while the process exits.
  return only;
}

std::atomic<bool> unloads = true;

}  // namespace

void retire(std::shared_ptr<void> resource) {
  const std::lock_guard lock(retired().mutex);
  retired().resources.push_back(std::move(resource));
}

void release_retired() {
  std::vector<std::shared_ptr<void>> taken;  // They are freed after the lock is.
  const std::lock_guard lock(retired().mutex);
  taken.swap(retired().resources);
}

void keep_modules_loaded() { unloads = false; }

bool may_unload_modules() { return unloads; }

}  // namespace anytile::platform
