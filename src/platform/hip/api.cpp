#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "platform/gpu/kernel.h"
#include "platform/hip/code_object.h"
#include "platform/hip/hip.h"
#include "platform/hip/runtime.h"
#include "support/support.h"

namespace anytile::platform::hip {
namespace {

hipStream_t stream_of(const StreamState& state) { return static_cast<hipStream_t>(state.stream); }

bool is_default_stream(void* stream) { return reinterpret_cast<size_t>(stream) <= hipStreamPerThread; }

/// The devices that this thread has launched on while they were not its current one.
thread_local std::set<int> visited_devices;

int attribute_of(hipFunction_t function, hipFunction_attribute attribute) {
  int value = 0;
  check(runtime().hipFuncGetAttribute(&value, attribute, function), "query the kernel");
  return value;
}

class Kernel final : public GpuKernel {
 public:
  Kernel(std::string code, codegen::LaunchPlan plan)
      : image_{std::move(code), plan.entry}, plan_(std::move(plan)) {}

  bool load(const StreamScope& scope) const override { return loaded_for(scope).function.handle != nullptr; }

  bool launch(const StreamScope& scope, const ir::Grid& users_grid, ir::Arguments arguments) const override {
    const ir::Grid grid = plan_.grid_for(users_grid);
    const Loaded& loaded = loaded_for(scope);
    scope.keep_for_graph(loaded.function.module);
    const ir::Grid launched =
        plan_.is_persistent ? ir::Grid{std::min(ir::block_count(grid), loaded.persistent_ctas), 1, 1} : grid;
    EntryLaunch(scope, plan_, grid, launched, arguments).run([&](const ir::Grid& blocks, void** parameters) {
      launch_function(static_cast<hipFunction_t>(loaded.function.handle), blocks, {plan_.threads, 1, 1},
                      plan_.shared_bytes, scope.stream(), parameters);
    });
    return true;
  }

 private:
  struct Loaded {
    LoadedFunction function;
    int64_t persistent_ctas;
  };

  const Loaded& loaded_for(const StreamScope& scope) const {
    const std::lock_guard lock(mutex_);
    if (const auto found = loaded_.find(scope.device()); found != loaded_.end()) return found->second;
    const LoadedFunction code = load_function(scope.state(), image_, plan_.entry);
    auto* const function = static_cast<hipFunction_t>(code.handle);
    int per_multiprocessor = 0;
    check(runtime().hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, function,
                                                                       plan_.threads, plan_.shared_bytes),
          "query the kernel");
    return loaded_[scope.device()] = {
               code, persistent_ctas(plan_, int64_t{per_multiprocessor} * scope.multiprocessors())};
  }

  Image image_;
  codegen::LaunchPlan plan_;
  mutable std::mutex mutex_;
  mutable std::map<int, Loaded> loaded_;  ///< By device.
};

class Api final : public GpuApi {
 public:
  int device_count() const override {
    int count = 0;
    check(runtime().hipGetDeviceCount(&count), "count the GPUs");
    return count;
  }

  std::string device_name(int device) const override {
    std::array<char, 256> name{};
    check(runtime().hipDeviceGetName(name.data(), name.size(), device), "query the GPU");
    return name.data();
  }

  int current_device() const override {
    int device = 0;
    check(runtime().hipGetDevice(&device), "find the current GPU");
    return device;
  }

  int device_of(void* stream) const override {
    if (is_default_stream(stream)) return current_device();
    int device = 0;
    check(runtime().hipStreamGetDevice(static_cast<hipStream_t>(stream), &device), "use the stream");
    return device;
  }

  bool is_in_use() const override { return hip::is_in_use(); }

  /// Every thread has a current device here.
  void synchronize_thread(Streams streams) const override {
    const auto wait = [&] {
      check(streams == Streams::All ? runtime().hipDeviceSynchronize()
                                    : runtime().hipStreamSynchronize(nullptr),
            "finish the GPU's work");
    };
    wait();
    for (const int device : visited_devices) {
      const StreamScope scope({Vendor::Amd, device}, nullptr);
      wait();
    }
  }

  void enter(StreamState& state) const override {
    if (!is_default_stream(state.stream))
      if (const int actual = device_of(state.stream); actual != state.device)
        fail("the stream is on hip:{} but the arrays are on hip:{}; pass a stream of their device", actual,
             state.device);
    const int before = current_device();
    if (before == state.device) return;
    check(runtime().hipSetDevice(state.device), fmt::format("open hip:{}", state.device));
    state.undo = before;
    visited_devices.insert(state.device);
  }

  void leave(const StreamState& state) const override { runtime().hipSetDevice(*state.undo); }
  uint64_t context_id(const StreamState& state) const override { return state.device; }

  std::shared_ptr<void> create_stream(const StreamState& /*state*/, int priority,
                                      int multiprocessors) const override {
    if (multiprocessors > 0) fail("a stream of an AMD GPU cannot be confined to some multiprocessors");
    hipStream_t stream = nullptr;
    check(runtime().hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, priority), "create a stream");
    return {stream, runtime().hipStreamDestroy};
  }

  int priority(const StreamState& state) const override {
    int priority = 0;
    if (!is_default_stream(state.stream))
      check(runtime().hipStreamGetPriority(stream_of(state), &priority), "query the stream");
    return priority;
  }

  int multiprocessors(const StreamState& state) const override {
    return properties_of(state.device).multiprocessors;
  }
  /// A partition of an MI300 has the name of the whole.
  bool is_confined(const StreamState& /*state*/) const override { return true; }

  bool is_capturing(const StreamState& state) const override { return hip::is_capturing(state); }

  /// It is kept for good.
  void keep_for_graph(const StreamState& state, const std::shared_ptr<void>& resource) const override {
    if (!is_capturing(state)) return;
    static std::mutex mutex;
    static auto& kept = *new std::set<std::shared_ptr<void>>;
    const std::lock_guard lock(mutex);
    kept.insert(resource);
  }

  void synchronize(const StreamState& state) const override {
    check(runtime().hipStreamSynchronize(stream_of(state)), "finish the stream's work");
  }

  std::shared_ptr<void> record_event(const StreamState& state) const override {
    hipEvent_t event = nullptr;
    check(runtime().hipEventCreate(&event), "create an event");
    std::shared_ptr<void> owner(event, runtime().hipEventDestroy);
    check(runtime().hipEventRecord(event, stream_of(state)), "record an event");
    return owner;
  }

  bool is_done(void* event) const override {
    const hipError_t result = runtime().hipEventQuery(static_cast<hipEvent_t>(event));
    if (result == hipErrorNotReady)
      runtime().hipGetLastError();  // as `check` does
    else
      check(result, "finish the stream's work");
    return result == hipSuccess;
  }

  void wait_on_host(void* event) const override {
    check(runtime().hipEventSynchronize(static_cast<hipEvent_t>(event)), "finish the stream's work");
  }

  void wait_in_stream(const StreamState& state, void* event) const override {
    check(runtime().hipStreamWaitEvent(stream_of(state), static_cast<hipEvent_t>(event), 0),
          "wait for an event");
  }

  float milliseconds_between(void* start, void* end) const override {
    float milliseconds = 0;
    check(runtime().hipEventElapsedTime(&milliseconds, static_cast<hipEvent_t>(start),
                                        static_cast<hipEvent_t>(end)),
          "time two events");
    return milliseconds;
  }

  std::shared_ptr<void> allocate(const StreamState& state, uint64_t bytes, bool is_pinned) const override {
    const Runtime& api = runtime();
    void* address = nullptr;
    check(is_pinned ? api.hipHostMalloc(&address, bytes, hipHostMallocPortable)
                    : api.hipMalloc(&address, bytes),
          fmt::format("allocate {} bytes {} hip:{}", bytes, is_pinned ? "of pinned memory for" : "on",
                      state.device));
    std::shared_ptr<void> memory(address, is_pinned ? api.hipHostFree : api.hipFree);  // Both wait.
    if (is_pinned) {
      std::memset(address, 0, bytes);
    } else {
      auto* const stream = reinterpret_cast<hipStream_t>(hipStreamPerThread);
      check(api.hipMemsetAsync(address, 0, bytes, stream), "clear a buffer");
      check(api.hipStreamSynchronize(stream), "clear a buffer");
    }
    return memory;
  }

  std::shared_ptr<void> allocate_in_order(const StreamState& state, uint64_t bytes) const override {
    void* address = nullptr;
    check(runtime().hipMallocAsync(&address, bytes, stream_of(state)), "allocate GPU memory");
    return {address, [stream = stream_of(state)](void* owned) { runtime().hipFreeAsync(owned, stream); }};
  }

  MappedMemory map_host_page(const StreamState& /*state*/) const override {
    constexpr size_t kBytes = 4096;
    void* page = nullptr;
    check(runtime().hipHostMalloc(&page, kBytes, hipHostMallocPortable), "map host memory");
    return {std::memset(page, 0, kBytes), reinterpret_cast<uint64_t>(page)};
  }

  /// The runtime reports L2, but not the Infinity Cache behind it. This is the largest Radeon's.
  int64_t cache_bytes(const StreamState& /*state*/) const override { return 128 << 20; }

  void copy(const StreamState& state, const Rectangle& rectangle) const override {
    const auto& [from, to, bytes, rows] = rectangle;
    auto* const target = reinterpret_cast<void*>(to.address);
    const auto* const source = reinterpret_cast<const void*>(from.address);
    check(rows == 1 ? runtime().hipMemcpyAsync(target, source, bytes, hipMemcpyDefault, stream_of(state))
                    : runtime().hipMemcpy2DAsync(target, to.pitch, source, from.pitch, bytes, rows,
                                                 hipMemcpyDefault, stream_of(state)),
          "copy an array");
  }

  std::unique_ptr<GpuKernel> make_kernel(std::string code, codegen::LaunchPlan plan) const override {
    return std::make_unique<Kernel>(std::move(code), std::move(plan));
  }

  ThreadFunction load(const StreamState& state, const Image& image, const std::string& name) const override {
    const LoadedFunction code = load_function(state, image, name);
    auto* const function = static_cast<hipFunction_t>(code.handle);
    return {code, parameter_bytes(image.bytes, image.symbol),
            attribute_of(function, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            properties_of(state.device).shared_bytes -
                attribute_of(function, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)};
  }

  void launch(const StreamState& state, void* function, const ThreadLaunch& launch,
              void** parameters) const override {
    launch_function(static_cast<hipFunction_t>(function), launch.grid, launch.block, launch.shared_bytes,
                    state.stream, parameters);
  }
};

}  // namespace

const GpuApi& api() {
  static const Api& instance = *new Api;  // outlives static streams and buffers
  return instance;
}

}  // namespace anytile::platform::hip
