#include "platform/gpu/stream.h"

#include "platform/cuda/gpu.h"
#include "platform/hip/hip.h"
#include "support/support.h"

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
  if (is_capturing()) {  // Every replay reads them.
    const auto kept = std::make_shared<std::string>(bytes);
    keep_for_graph(kept);
    bytes = *kept;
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

void finish_before_host_work(void* stream) {
  for (const Vendor vendor : {Vendor::Nvidia, Vendor::Amd}) {
    const GpuApi& api = api_of(vendor);
    if (!api.is_in_use()) continue;
    if (!stream)
      return api.synchronize_thread(Streams::Default);  // Entering the default stream might open a device.
    const StreamScope scope({vendor, api.device_of(stream)}, stream);
    if (scope.is_capturing())
      fail(
          "a CUDA graph cannot capture a launch on host arrays; move them to the GPU, or launch it outside "
          "the graph");
    return scope.synchronize();
  }
}

std::shared_ptr<void> allocate(Gpu gpu, uint64_t bytes, bool is_pinned) {
  const StreamScope scope(gpu, nullptr);
  return bytes == 0 ? nullptr : scope.api().allocate(scope.state(), bytes, is_pinned);
}

}  // namespace anytile::platform
