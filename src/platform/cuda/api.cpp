#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "platform/cuda/driver.h"
#include "platform/cuda/gpu.h"
#include "platform/cuda/graphs.h"
#include "platform/cuda/kernel.h"
#include "platform/cuda/partitions.h"
#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

CUstream stream_of(const StreamState& state) { return static_cast<CUstream>(state.stream); }

bool is_default_stream(void* stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUcontext primary_context(int device) {
  static std::mutex mutex;
  static std::map<int, CUcontext> retained;
  const std::lock_guard lock(mutex);
  CUcontext& context = retained[device];
  if (!context)
    check(driver().cuDevicePrimaryCtxRetain(&context, device), fmt::format("open cuda:{}", device));
  return context;
}

/// The devices that this thread has launched on while they were not its current one.
thread_local std::set<int> visited_devices;

/// A green context may be current to one thread only, so its streams are used from the primary context.
std::pair<CUcontext, CUgreenCtx> contexts_of(void* handle) {
  const Driver& api = driver();
  auto* const stream = static_cast<CUstream>(handle);
  CUcontext context = nullptr;
  CUgreenCtx green = nullptr;
  check(api.cuStreamGetCtx_v2 ? api.cuStreamGetCtx_v2(stream, &context, &green)
                              : api.cuStreamGetCtx(stream, &context),
        "use the stream");
  return {context, green};
}

int attribute_of(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, attribute, function), "query the kernel");
  return value;
}

class Api final : public GpuApi {
 public:
  int device_count() const override { return cuda::device_count(); }
  std::string device_name(int device) const override { return cuda::device_name(device); }
  int current_device() const override { return cuda::current_device(); }
  bool is_in_use() const override { return cuda::is_in_use(); }

  void synchronize_thread(Streams streams) const override {
    const Driver& api = driver();
    const auto wait = [&] {
      check(streams == Streams::All ? api.cuCtxSynchronize() : api.cuStreamSynchronize(nullptr),
            "finish the GPU's work");
    };
    CUcontext current = nullptr;
    check(api.cuCtxGetCurrent(&current), "find the CUDA context");
    if (current) wait();
    if (current && visited_devices.empty()) return;
    for (int device = 0; device < device_count(); ++device) {
      if (!visited_devices.empty() && !visited_devices.contains(device)) continue;
      unsigned flags = 0;
      int is_active = 0;
      check(api.cuDevicePrimaryCtxGetState(device, &flags, &is_active), "query the GPU");
      if (!is_active) continue;
      const ContextScope scope(primary_context(device));
      wait();
    }
  }

  int device_of(void* stream) const override {
    if (is_default_stream(stream)) return current_device();
    const ContextScope scope(contexts_of(stream).first);
    return current_device();
  }

  void enter(StreamState& state) const override {
    const Driver& api = driver();
    CUcontext current = nullptr, wanted = static_cast<CUcontext>(state.context);
    check(api.cuCtxGetCurrent(&current), "find the CUDA context");
    if (wanted && !current) check(api.cuCtxSetCurrent(current = wanted), "enter the CUDA context");
    if (wanted && wanted == current) return;
    if (!wanted && is_default_stream(state.stream)) {
      state.context = current;
      if (current && current_device() == state.device) return;
      wanted = primary_context(state.device);
    }
    if (!wanted) std::tie(wanted, state.partition) = contexts_of(state.stream);
    state.context = wanted;
    if (wanted != current) {
      check(api.cuCtxPushCurrent(wanted), "enter the CUDA context");
      state.undo = 1;
      visited_devices.insert(state.device);
    }
    if (const int actual = current_device(); actual != state.device) {
      if (state.undo) leave(state);
      fail("the stream is on cuda:{} but the arrays are on cuda:{}; pass a stream of their device", actual,
           state.device);
    }
  }

  void leave(const StreamState& /*state*/) const override {
    CUcontext left = nullptr;
    driver().cuCtxPopCurrent(&left);
  }

  uint64_t context_id(const StreamState& /*state*/) const override { return current_context_id(); }

  std::shared_ptr<void> create_stream(const StreamState& state, int priority,
                                      int multiprocessors) const override {
    if (multiprocessors > 0) return create_confined_stream(state.device, multiprocessors, priority);
    CUstream stream = nullptr;
    check(driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, priority), "create a stream");
    return {stream, driver().cuStreamDestroy};
  }

  int priority(const StreamState& state) const override {
    int priority = 0;
    check(driver().cuStreamGetPriority(stream_of(state), &priority), "query the stream");
    return priority;
  }

  int multiprocessors(const StreamState& state) const override { return available_multiprocessors(state); }

  /// A MIG instance has its own device name, so it is not confined. Under MPS, even the device's SM count is
  /// only this process's share.
  bool is_confined(const StreamState& state) const override {
    return multiprocessors(state) <
               device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, state.device) ||
           (installed_driver_version() >= 12030
                ? device_attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, state.device) != 0
                : std::getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") != nullptr);
  }

  bool is_capturing(const StreamState& state) const override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().cuStreamIsCapturing(stream_of(state), &status), "query the stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void keep_for_graph(const StreamState& state, const std::shared_ptr<void>& resource) const override {
    if (const std::optional<Capture> capture = Capture::of(stream_of(state))) capture->keep(resource);
  }

  void synchronize(const StreamState& state) const override {
    check(driver().cuStreamSynchronize(stream_of(state)), "finish the stream's work");
  }

  std::shared_ptr<void> record_event(const StreamState& state) const override {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
    std::shared_ptr<void> owner(event, driver().cuEventDestroy);
    check(driver().cuEventRecord(event, stream_of(state)), "record an event");
    return owner;
  }

  bool is_done(void* event) const override {
    const CUresult result = driver().cuEventQuery(static_cast<CUevent>(event));
    if (result != CUDA_ERROR_NOT_READY) check(result, "finish the stream's work");
    return result == CUDA_SUCCESS;
  }

  void wait_on_host(void* event) const override {
    check(driver().cuEventSynchronize(static_cast<CUevent>(event)), "finish the stream's work");
  }

  void wait_in_stream(const StreamState& state, void* event) const override {
    check(driver().cuStreamWaitEvent(stream_of(state), static_cast<CUevent>(event), 0), "wait for an event");
  }

  float milliseconds_between(void* start, void* end) const override {
    float milliseconds = 0;
    check(driver().elapsed_time(&milliseconds, static_cast<CUevent>(start), static_cast<CUevent>(end)),
          "time two events");
    return milliseconds;
  }

  std::shared_ptr<void> allocate(const StreamState& state, uint64_t bytes, bool is_pinned) const override {
    const Driver& api = driver();
    void* address = nullptr;
    check(is_pinned ? api.cuMemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_PORTABLE)
                    : api.cuMemAlloc(reinterpret_cast<CUdeviceptr*>(&address), bytes),
          fmt::format("allocate {} bytes {} cuda:{}", bytes, is_pinned ? "of pinned memory for" : "on",
                      state.device));
    const auto free_pinned = [](void* owned) {
      driver().cuCtxSynchronize();
      driver().cuMemFreeHost(owned);
    };
    const auto free_on_device = [](void* owned) {
      driver().cuCtxSynchronize();
      driver().cuMemFree(reinterpret_cast<CUdeviceptr>(owned));
    };
    std::shared_ptr<void> memory = own_in_context(address, is_pinned ? +free_pinned : +free_on_device);
    if (is_pinned) {
      std::memset(address, 0, bytes);
    } else {  // A green context has no stream for each thread.
      const std::shared_ptr<void> own = create_stream(state, 0, 0);
      auto* const stream = static_cast<CUstream>(own.get());
      check(api.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(address), 0, bytes, stream), "clear a buffer");
      check(api.cuStreamSynchronize(stream), "clear a buffer");
    }
    return memory;
  }

  std::shared_ptr<void> allocate_in_order(const StreamState& state, uint64_t bytes) const override {
    auto* const stream = stream_of(state);
    if (const std::optional<Capture> capture = Capture::of(stream)) return capture->allocate(bytes);
    CUdeviceptr address = 0;
    check(driver().cuMemAllocAsync(&address, bytes, stream), "allocate GPU memory");
    return {reinterpret_cast<void*>(address),
            [address, stream](void* /*owned*/) { driver().cuMemFreeAsync(address, stream); }};
  }

  /// The process allocates the page, because the driver would free its own with the context.
  MappedMemory map_host_page(const StreamState& /*state*/) const override {
    const size_t bytes = getpagesize();
    void* const page = std::memset(operator new(bytes, std::align_val_t(bytes)), 0, bytes);
    const BesideCaptures harmless;
    CUdeviceptr address = 0;
    check(driver().cuMemHostRegister(page, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), "map host memory");
    check(driver().cuMemHostGetDevicePointer(&address, page, 0), "map host memory");
    return {page, address};
  }

  int64_t cache_bytes(const StreamState& state) const override {
    return device_attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, state.device);
  }

  void copy(const StreamState& state, const Rectangle& rectangle) const override {
    const auto& [from, to, bytes, rows] = rectangle;
    if (rows == 1)
      return check(driver().cuMemcpyAsync(to.address, from.address, bytes, stream_of(state)),
                   "copy an array");
    CUDA_MEMCPY2D copy{};  // NOLINT(bugprone-invalid-enum-default-initialization): both are set below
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
    check(driver().cuMemcpy2DAsync(&copy, stream_of(state)), "copy an array");
  }

  std::unique_ptr<GpuKernel> make_kernel(std::string code, codegen::LaunchPlan plan) const override {
    return std::make_unique<Kernel>(std::move(code), std::move(plan));
  }

  ThreadFunction load(const StreamState& state, const Image& image, const std::string& name) const override {
    const LoadedFunction code = load_function(image.bytes, image.symbol, name);
    auto* const function = static_cast<CUfunction>(code.handle);
    ThreadFunction loaded{code, std::nullopt, attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                          static_cast<int>(properties_of(state.device).shared_bytes) -
                              attribute_of(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)};
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      loaded.most_shared_bytes),
          "reserve shared memory");
    if (const auto describe = driver().cuFuncGetParamInfo) {
      std::vector<size_t>& sizes = loaded.parameter_bytes.emplace();
      for (size_t offset = 0, bytes = 0; describe(function, sizes.size(), &offset, &bytes) == CUDA_SUCCESS;)
        sizes.push_back(bytes);
    }
    return loaded;
  }

  void launch(const StreamState& state, void* function, const ThreadLaunch& launch,
              void** parameters) const override {
    const auto& [grid, block, shared_bytes, arguments] = launch;
    check(driver().cuLaunchKernel(static_cast<CUfunction>(function), grid[0], grid[1], grid[2], block[0],
                                  block[1], block[2], shared_bytes, stream_of(state), parameters, nullptr),
          "launch the kernel");
  }
};

}  // namespace

const GpuApi& api() {
  static const Api& instance = *new Api;  // outlives static streams and buffers
  return instance;
}

}  // namespace anytile::platform::cuda
