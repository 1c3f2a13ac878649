#include "platform/cuda/stream.h"

#include <cstring>

#include "ir/support.h"
#include "platform/cuda/driver.h"

namespace anytile::platform::cuda {
namespace {

CUevent event_of(const std::shared_ptr<void>& handle) { return static_cast<CUevent>(handle.get()); }

int device_of(void* stream) {
  if (is_default_stream(stream)) return current_device();
  CUcontext context = nullptr;
  check(driver().cuStreamGetCtx(static_cast<CUstream>(stream), &context), "use the stream");
  check(driver().cuCtxPushCurrent(context), "enter the CUDA context");
  const int device = current_device();
  driver().cuCtxPopCurrent(&context);
  return device;
}

}  // namespace

Stream::Stream(int device) : device_(device) {
  const StreamScope scope(device, nullptr);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  handle_.reset(stream, driver().cuStreamDestroy);
  context_ = scope.context();
}

Stream::Stream(void* handle)
    : device_(device_of(handle)),
      context_(StreamScope(device_, handle).context()),
      handle_(handle, [](void*) {}) {}

void Stream::synchronize() const { enter().synchronize(); }

Event::Event(const Stream& stream) {
  const StreamScope scope = stream.enter();
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
  handle_.reset(event, driver().cuEventDestroy);
  check(driver().cuEventRecord(event, static_cast<CUstream>(stream.handle())), "record an event");
}

bool Event::is_done() const {
  const CUresult result = driver().cuEventQuery(event_of(handle_));
  if (result != CUDA_ERROR_NOT_READY) check(result, "finish the stream's work");
  return result == CUDA_SUCCESS;
}

void Event::synchronize() const {
  check(driver().cuEventSynchronize(event_of(handle_)), "finish the stream's work");
}

void Event::hold_up(const Stream& stream) const {
  const StreamScope scope = stream.enter();
  check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream.handle()), event_of(handle_), 0),
        "wait for an event");
}

double Event::seconds_since(const Event& start) const {
  float milliseconds = 0;
  check(driver().elapsed_time(&milliseconds, event_of(start.handle_), event_of(handle_)), "time two events");
  return milliseconds / 1e3;
}

std::shared_ptr<void> allocate(int device, uint64_t bytes, bool is_pinned) {
  const Driver& api = driver();
  const StreamScope scope(device, nullptr);
  if (bytes == 0) return nullptr;
  void* address = nullptr;
  check(
      is_pinned ? api.cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_PORTABLE)
                : api.cuMemAlloc(reinterpret_cast<CUdeviceptr*>(&address), bytes),
      fmt::format("allocate {} bytes {} cuda:{}", bytes, is_pinned ? "of pinned memory for" : "on", device));
  std::shared_ptr<void> memory(
      address, [&api, is_pinned, context = static_cast<CUcontext>(scope.context())](void* owned) {
        if (api.cuCtxPushCurrent(context) != CUDA_SUCCESS)
          return;  // The context has gone, and its memory with it.
        api.cuCtxSynchronize();
        is_pinned ? api.cuMemFreeHost(owned) : api.cuMemFree(reinterpret_cast<CUdeviceptr>(owned));
        CUcontext left = nullptr;
        api.cuCtxPopCurrent(&left);
      });
  if (is_pinned) {
    std::memset(address, 0, bytes);
  } else {
    check(api.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(address), 0, bytes, CU_STREAM_PER_THREAD),
          "clear a buffer");
    check(api.cuStreamSynchronize(CU_STREAM_PER_THREAD), "clear a buffer");
  }
  return memory;
}

void copy(const StreamScope& scope, const Rectangle& rectangle) {
  auto* const stream = static_cast<CUstream>(scope.stream());
  const auto& [from, to, bytes, rows] = rectangle;
  if (rows == 1)
    return check(driver().cuMemcpyAsync(to.address, from.address, bytes, stream), "copy an array");
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = from.is_on_gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  copy.srcDevice = from.address;
  copy.srcHost = reinterpret_cast<const void*>(from.address);
  copy.srcPitch = from.pitch;
  copy.dstMemoryType = to.is_on_gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  copy.dstDevice = to.address;
  copy.dstHost = reinterpret_cast<void*>(to.address);
  copy.dstPitch = to.pitch;
  copy.WidthInBytes = bytes;
  copy.Height = rows;
  check(driver().cuMemcpy2DAsync(&copy, stream), "copy an array");
}

}  // namespace anytile::platform::cuda
