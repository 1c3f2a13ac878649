// Streams, events and memory, on either vendor's GPUs.
#pragma once

#include "platform/gpu/api.h"

namespace anytile::platform {

/// The caller's stream, with its device current for as long as this lives. For CUDA's default stream that
/// means the thread's own context if it is on the GPU, and else the primary one.
class StreamScope {
 public:
  /// As in CUDA's runtime, a thread that had no context keeps a `context` that is given.
  StreamScope(Gpu gpu, void* stream, void* context = nullptr)
      : vendor_(gpu.vendor), api_(api_of(vendor_)), state_{gpu.index, stream, context} {
    api_.enter(state_);
  }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() {
    if (state_.undo) api_.leave(state_);
  }

  const GpuApi& api() const { return api_; }
  const StreamState& state() const { return state_; }
  Gpu gpu() const { return {vendor_, state_.device}; }
  int device() const { return state_.device; }
  void* stream() const { return state_.stream; }

  int priority() const { return api_.priority(state_); }
  int multiprocessors() const { return api_.multiprocessors(state_); }
  bool is_confined() const { return api_.is_confined(state_); }
  bool is_capturing() const { return api_.is_capturing(state_); }
  void keep_for_graph(const std::shared_ptr<void>& resource) const { api_.keep_for_graph(state_, resource); }
  void synchronize() const { api_.synchronize(state_); }

  /// In stream order, without waiting. `bytes` are in pageable memory, and may be freed on return.
  void upload(uint64_t to, std::string_view bytes) const;
  /// Between any two of host and device, in stream order, and waits for it.
  void copy(uint64_t to, uint64_t from, uint64_t bytes) const;
  /// In stream order, without waiting.
  void enqueue_copy(const Rectangle& rectangle) const { api_.copy(state_, rectangle); }

 private:
  Vendor vendor_;
  const GpuApi& api_;
  StreamState state_;
};

/// Device memory that is allocated and freed in stream order.
class StreamBuffer {
 public:
  StreamBuffer(const StreamScope& scope, uint64_t bytes)
      : memory_(bytes > 0 ? scope.api().allocate_in_order(scope.state(), bytes) : nullptr) {}

  uint64_t address() const { return reinterpret_cast<uint64_t>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
};

class Stream {
 public:
  /// A new one, where a `StreamScope` has the default stream. With no `multiprocessors`, it has them all.
  explicit Stream(Gpu gpu, int priority = 0, int multiprocessors = 0);
  /// Borrows another library's stream, and does not destroy it.
  Stream(Vendor vendor, void* handle);

  Gpu gpu() const { return gpu_; }
  void* handle() const { return handle_.get(); }
  /// For a `StreamScope`. If it is null, the scope asks the driver.
  void* context() const { return context_; }
  StreamScope enter() const { return {gpu_, handle(), context_}; }
  void synchronize() const { enter().synchronize(); }

 private:
  Stream(Gpu gpu, std::shared_ptr<void> handle);

  Gpu gpu_;
  void* context_ = nullptr;
  std::shared_ptr<void> handle_;
};

class Event {
 public:
  explicit Event(const Stream& stream);

  bool is_done() const { return api_->is_done(handle_.get()); }
  void synchronize() const { api_->wait_on_host(handle_.get()); }
  /// Makes the later work of `stream` wait for it.
  void hold_up(const Stream& stream) const;
  /// Both must be done.
  double seconds_since(const Event& start) const;

 private:
  const GpuApi* api_;
  std::shared_ptr<void> handle_;
};

/// Waits for a stream of whichever vendor's library is in use, if any is, before the host does its next work.
void finish_before_host_work(void* stream);

/// Zeros, on the device or pinned on the host. Freeing them waits for the device.
std::shared_ptr<void> allocate(Gpu gpu, uint64_t bytes, bool is_pinned);

}  // namespace anytile::platform
