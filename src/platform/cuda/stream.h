// The streams, events and memory that the C++ API owns.
#pragma once

#include "platform/cuda/gpu.h"

namespace anytile::platform::cuda {

class Stream {
 public:
  /// A new one, in this thread's context if that is on `device`, and else in the device's primary one.
  explicit Stream(int device);
  /// Another's, which it does not destroy.
  explicit Stream(void* handle);

  int device() const { return device_; }
  void* handle() const { return handle_.get(); }
  void* context() const { return context_; }
  StreamScope enter() const { return {device_, handle(), context_}; }
  void synchronize() const;

 private:
  int device_ = 0;
  void* context_ = nullptr;
  std::shared_ptr<void> handle_;
};

class Event {
 public:
  explicit Event(const Stream& stream);

  bool is_done() const;
  void synchronize() const;
  /// Makes the later work of `stream` wait for it.
  void hold_up(const Stream& stream) const;
  /// Both must be done.
  double seconds_since(const Event& start) const;

 private:
  std::shared_ptr<void> handle_;
};

/// Zeros, on the device or pinned on the host. Freeing them waits for the device.
std::shared_ptr<void> allocate(int device, uint64_t bytes, bool is_pinned);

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

/// In stream order, without waiting.
void copy(const StreamScope& scope, const Rectangle& rectangle);

}  // namespace anytile::platform::cuda
