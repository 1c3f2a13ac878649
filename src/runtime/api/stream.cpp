#include "anytile/stream.h"

#include "platform/gpu/deferred_errors.h"
#include "runtime/bundle/kernel_variants.h"
#include "runtime/launch/recorded_kernel.h"
#include "runtime/launch/thread_program.h"
#include "runtime/tune/benchmark.h"
#include "support/support.h"

namespace anytile {
namespace {

using runtime::grid_of;
using runtime::Queue;

Queue open(Device device, const StreamOptions& options) {
  if (options.multiprocessors < 0) fail("a stream cannot have {} multiprocessors", options.multiprocessors);
  if (options.multiprocessors > 0 && device.backend() != Backend::Cuda)
    fail("only a stream of an NVIDIA GPU can be confined to some multiprocessors, and this is on {}",
         device.name());
  const std::optional<platform::Gpu> gpu = runtime::place_of(device).gpu;
  if (!gpu) return {device};
  return {device, platform::Stream(*gpu, options.priority, options.multiprocessors)};
}

std::shared_ptr<Queue> borrow_from(platform::Vendor vendor, void* handle) {
  const platform::Stream borrowed(vendor, handle);
  return std::make_shared<Queue>(Queue{runtime::device_of({borrowed.gpu()}), borrowed});
}

}  // namespace

bool Event::is_done() const { return !marker_->gpu || marker_->gpu->is_done(); }

void Event::synchronize() const {
  if (marker_->gpu) marker_->gpu->synchronize();
  platform::raise_deferred_errors();
}

double Event::seconds_since(const Event& start) const {
  if (marker_->device != start.marker_->device)
    fail("events of {} and {} have no common clock", start.marker_->device.name(), marker_->device.name());
  start.synchronize();
  synchronize();
  return marker_->gpu ? marker_->gpu->seconds_since(*start.marker_->gpu)
                      : std::chrono::duration<double>(marker_->time - start.marker_->time).count();
}

Stream::Stream(Device device) : Stream(device, {}) {}

Stream::Stream(Device device, const StreamOptions& options)
    : Stream(std::make_shared<Queue>(open(device, options))) {}

Stream Stream::borrow(CUstream_st* stream) { return Stream(borrow_from(platform::Vendor::Nvidia, stream)); }

Stream Stream::borrow_hip(ihipStream_t* stream) { return Stream(borrow_from(platform::Vendor::Amd, stream)); }

Device Stream::device() const { return queue_->device; }

CUstream_st* Stream::cuda_stream() const {
  return device().backend() == Backend::Cuda ? static_cast<CUstream_st*>(queue_->gpu->handle()) : nullptr;
}

ihipStream_t* Stream::hip_stream() const {
  return device().backend() == Backend::Hip ? static_cast<ihipStream_t*>(queue_->gpu->handle()) : nullptr;
}

int Stream::priority() const { return queue_->gpu ? queue_->gpu->enter().priority() : 0; }

int Stream::multiprocessors() const { return queue_->gpu ? queue_->gpu->enter().multiprocessors() : 0; }

void Stream::launch_erased(const Choices& choices, const detail::ErasedKernel& kernel, const Grid& grid,
                           detail::Arguments arguments) const {
  (*kernel).launch(queue_->destination(), grid_of(grid), arguments, choices);
}

void Stream::launch_erased(const StoredKernel& kernel, const Grid& grid, detail::Arguments arguments) const {
  (*kernel).launch(queue_->destination(), grid_of(grid), arguments);
}

void Stream::launch_erased(const ThreadKernel& kernel, const Grid& grid, const Block& block,
                           detail::Arguments arguments) const {
  kernel.program_->launch(
      *queue_, {grid_of(grid), {block.x.value, block.y.value, block.z.value}, block.shared_bytes.value, {}},
      arguments);
}

void Stream::copy_erased(const detail::Argument& from, const detail::Argument& to) const {
  runtime::copy(*queue_, from, to);
}

Event Stream::record() const {
  auto marker = std::make_shared<runtime::Marker>(runtime::Marker{device(), {}, runtime::Clock::now()});
  if (queue_->gpu) marker->gpu.emplace(*queue_->gpu);
  return Event(std::move(marker));
}

void Stream::wait(const Event& event) const {
  if (queue_->gpu && event.marker_->gpu) return event.marker_->gpu->hold_up(*queue_->gpu);
  event.synchronize();
}

void Stream::synchronize() const {
  if (queue_->gpu) queue_->gpu->synchronize();
  platform::raise_deferred_errors();
}

std::vector<double> Stream::benchmark(const std::vector<std::function<void()>>& functions, int rounds,
                                      double seconds) const {
  return runtime::benchmark(functions, rounds, seconds, [&] { synchronize(); });
}

}  // namespace anytile
