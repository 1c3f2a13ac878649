// What CUDA's driver and the HIP runtime both do. Each vendor's folder implements it, and this one builds
// streams, events and launches on it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "platform/gpu/gpu.h"
#include "platform/thread_launch.h"

namespace anytile::codegen {
struct LaunchPlan;
}

namespace anytile::platform {

class GpuKernel;

/// A stream, and where it runs.
struct StreamState {
  int device = 0;
  void* stream = nullptr;
  void* context = nullptr;       ///< CUDA's. If it is known, `enter` makes fewer driver calls.
  void* partition = nullptr;     ///< The green context that confines the stream, if any.
  std::optional<int> undo = {};  ///< What `leave` needs, if `enter` changed anything.
};

/// `rows` runs of `bytes`, a pitch apart. Each pitch is at least `bytes` and fits in 31 bits.
struct Rectangle {
  struct End {
    uint64_t address;
    int64_t pitch;
    bool is_on_gpu;
  };

  End from, to;
  int64_t bytes, rows;
};

/// Code in a form that its vendor's library loads, and a kernel in it.
struct Image {
  std::string bytes;
  std::string symbol;
};

struct LoadedFunction {
  void* handle = nullptr;
  std::shared_ptr<void> module;  ///< When its last owner goes, it is unloaded after the launches in flight.
};

/// Zeroed host memory that kernels can write, and that lasts as long as the process.
struct MappedMemory {
  void* on_host;
  uint64_t on_device;
};

/// A user's `__global__` function, once it is loaded.
struct ThreadFunction {
  LoadedFunction function;
  std::optional<std::vector<size_t>> parameter_bytes;  ///< If they can be found out.
  int most_threads = 0;
  int most_shared_bytes = 0;
};

/// Which streams of a device to wait for.
enum class Streams : uint8_t { All, Default };

/// Those that take a `StreamState` need it to have been entered. Each throws if the vendor's library fails.
class GpuApi {
 public:
  virtual ~GpuApi() = default;

  virtual int device_count() const = 0;
  virtual std::string device_name(int device) const = 0;
  /// This thread's, or the first.
  virtual int current_device() const = 0;
  virtual int device_of(void* stream) const = 0;
  /// Whether anyone in this process has started the vendor's library. Asking does not start it.
  virtual bool is_in_use() const = 0;
  /// Waits for this thread's current device, and for the others that it has launched on. A thread that has
  /// none waits for every device in use.
  virtual void synchronize_thread(Streams streams) const = 0;

  /// Makes the stream's device current, and fills in the rest. Throws if the stream is another device's.
  virtual void enter(StreamState& state) const = 0;
  virtual void leave(const StreamState& state) const = 0;
  /// Identifies the context or device that functions are loaded into.
  virtual uint64_t context_id(const StreamState& state) const = 0;

  /// On the device of `state`. With no `multiprocessors`, it has them all.
  virtual std::shared_ptr<void> create_stream(const StreamState& state, int priority,
                                              int multiprocessors) const = 0;
  virtual int priority(const StreamState& state) const = 0;
  /// Those that the stream's kernels can run on.
  virtual int multiprocessors(const StreamState& state) const = 0;
  /// Whether those may be fewer than a device of this name has.
  virtual bool is_confined(const StreamState& state) const = 0;
  virtual bool is_capturing(const StreamState& state) const = 0;
  /// If the stream is capturing, keeps `resource` for as long as the graph can be launched.
  virtual void keep_for_graph(const StreamState& state, const std::shared_ptr<void>& resource) const = 0;
  virtual void synchronize(const StreamState& state) const = 0;

  virtual std::shared_ptr<void> record_event(const StreamState& state) const = 0;
  virtual bool is_done(void* event) const = 0;
  virtual void wait_on_host(void* event) const = 0;
  virtual void wait_in_stream(const StreamState& state, void* event) const = 0;
  virtual float milliseconds_between(void* start, void* end) const = 0;

  /// Zeros, on the device or pinned on the host. Freeing them waits for the device.
  virtual std::shared_ptr<void> allocate(const StreamState& state, uint64_t bytes, bool is_pinned) const = 0;
  /// For the work that is queued on the stream while it is owned. Neither allocating nor freeing waits.
  virtual std::shared_ptr<void> allocate_in_order(const StreamState& state, uint64_t bytes) const = 0;
  virtual MappedMemory map_host_page(const StreamState& state) const = 0;
  /// The size of the last-level cache.
  virtual int64_t cache_bytes(const StreamState& state) const = 0;
  /// In stream order, without waiting. For a single row, `is_on_gpu` is ignored.
  virtual void copy(const StreamState& state, const Rectangle& rectangle) const = 0;

  virtual std::unique_ptr<GpuKernel> make_kernel(std::string code, codegen::LaunchPlan plan) const = 0;
  /// `name` is for messages.
  virtual ThreadFunction load(const StreamState& state, const Image& image,
                              const std::string& name) const = 0;
  virtual void launch(const StreamState& state, void* function, const ThreadLaunch& launch,
                      void** parameters) const = 0;
};

/// It loads the vendor's library only when it is used.
const GpuApi& api_of(Vendor vendor);

}  // namespace anytile::platform
