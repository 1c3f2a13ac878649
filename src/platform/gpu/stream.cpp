#include "platform/gpu/stream.h"

#include <list>
#include <mutex>

#include "platform/cuda/gpu.h"
#include "platform/hip/hip.h"

namespace anytile::platform {
namespace {

Rectangle one_row(uint64_t to, uint64_t from, uint64_t bytes) {
  return {{from, 0, false}, {to, 0, false}, static_cast<int64_t>(bytes), 1};
}

std::shared_ptr<void> create_stream(Gpu gpu, int priority, int multiprocessors) {
  const StreamScope scope(gpu, nullptr);
  return scope.api().create_stream(scope.state(), priority, multiprocessors);
}

}  // namespace

std::string to_string(Gpu gpu) {
  return (gpu.vendor == Vendor::Nvidia ? "cuda:" : "hip:") + std::to_string(gpu.index);
}

const GpuApi& api_of(Vendor vendor) { return vendor == Vendor::Nvidia ? cuda::api() : hip::api(); }

void StreamScope::upload(uint64_t to, std::string_view bytes) const {
  if (is_capturing()) {  // Every replay reads them, and nothing says when the graph is gone.
    static std::mutex mutex;
    static std::list<std::string> kept;
    const std::lock_guard lock(mutex);
    bytes = kept.emplace_back(bytes);
  }
  enqueue_copy(one_row(to, reinterpret_cast<uint64_t>(bytes.data()), bytes.size()));
}

void StreamScope::copy(uint64_t to, uint64_t from, uint64_t bytes) const {
  enqueue_copy(one_row(to, from, bytes));
  synchronize();
}

Stream::Stream(Gpu gpu, int priority, int multiprocessors)
    : Stream(gpu, create_stream(gpu, priority, multiprocessors)) {}

Stream::Stream(Vendor vendor, void* handle)
    : Stream({vendor, api_of(vendor).device_of(handle)}, std::shared_ptr<void>(handle, [](void*) {})) {}

Stream::Stream(Gpu gpu, std::shared_ptr<void> handle) : gpu_(gpu), handle_(std::move(handle)) {
  const StreamScope scope = enter();
  if (!scope.state().partition) context_ = scope.state().context;
}

Event::Event(const Stream& stream)
    : api_(&api_of(stream.gpu().vendor)), handle_(api_->record_event(stream.enter().state())) {}

void Event::hold_up(const Stream& stream) const {
  if (api_ != &api_of(stream.gpu().vendor)) return synchronize();
  api_->wait_in_stream(stream.enter().state(), handle_.get());
}

double Event::seconds_since(const Event& start) const {
  return api_->milliseconds_between(start.handle_.get(), handle_.get()) / 1e3;
}

std::shared_ptr<void> allocate(Gpu gpu, uint64_t bytes, bool is_pinned) {
  const StreamScope scope(gpu, nullptr);
  return bytes == 0 ? nullptr : scope.api().allocate(scope.state(), bytes, is_pinned);
}

}  // namespace anytile::platform
