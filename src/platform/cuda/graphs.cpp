#include "platform/cuda/graphs.h"

#include <list>
#include <mutex>

#include "platform/gpu/retired.h"

namespace anytile::platform::cuda {
namespace {

/// Memory that a graph owns. Later launches of the same capture and stream use it again.
struct Allocation {
  std::weak_ptr<void> memory;
  uint64_t bytes;
  cuuint64_t capture;
  CUstream stream;
  std::weak_ptr<void> loan = {};
};

std::shared_ptr<void> lend(Allocation& allocation, std::shared_ptr<void> memory) {
  void* const address = memory.get();
  std::shared_ptr<void> loan(std::make_shared<std::shared_ptr<void>>(std::move(memory)), address);
  allocation.loan = loan;
  return loan;
}

}  // namespace

std::optional<Capture> Capture::of(CUstream stream) {
  Capture capture;
  capture.stream_ = stream;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().capture_info(stream, &status, &capture.id_, &capture.graph_, nullptr, nullptr),
        "query the stream");
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? std::optional(capture) : std::nullopt;
}

void Capture::keep(std::shared_ptr<void> resource) const {
  using Kept = std::shared_ptr<void>;
  // The driver calls this on a thread of its own, which may not call the driver.
  const auto let_go = [](void* kept) { retire(std::move(*std::unique_ptr<Kept>(static_cast<Kept*>(kept)))); };
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, new Kept(std::move(resource)), let_go, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "capture the launch");
  check(driver().cuGraphRetainUserObject(graph_, object, 1, CU_GRAPH_USER_OBJECT_MOVE), "capture the launch");
}

std::shared_ptr<void> Capture::allocate(uint64_t bytes) const {
  static std::mutex mutex;
  static std::list<Allocation> allocations;
  const std::lock_guard lock(mutex);
  std::erase_if(allocations, [](const Allocation& each) { return each.memory.expired(); });
  for (Allocation& each : allocations)
    if (each.capture == id_ && each.stream == stream_ && each.bytes >= bytes && each.loan.expired())
      return lend(each, each.memory.lock());

  release_retired();
  const BesideCaptures harmless;
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, bytes), "allocate GPU memory");
  const std::shared_ptr<void> memory = own_in_context(reinterpret_cast<void*>(address), [](void* owned) {
    driver().cuMemFree(reinterpret_cast<CUdeviceptr>(owned));
  });
  keep(memory);
  return lend(allocations.emplace_back(Allocation{memory, bytes, id_, stream_}), memory);
}

}  // namespace anytile::platform::cuda
