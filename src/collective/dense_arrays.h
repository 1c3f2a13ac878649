#pragma once

#include "collective/call.h"
#include "runtime/launch/queue.h"

namespace anytile::collective {

/// A valid call's arrays as an engine needs them: dense, and not overlapping. Any other is replaced by a
/// temporary, which is copied in stream order. The device is current for as long as this lives.
class DenseArrays {
 public:
  DenseArrays(const Call& call, int rank, Device device) : queue_{device} {
    if (const std::optional<platform::Gpu> gpu = runtime::place_of(device).gpu) {
      scope_.emplace(*gpu, call.stream);
      queue_.gpu.emplace(gpu->vendor, call.stream);
    }
    if (writes_target(call, rank)) {
      target_.data = address_of(*call.target);
      if (!is_dense(*call.target)) {
        allocate(target_, *call.target);
        strided_target_ = call.target;
      }
    }
    if (call.collective == Collective::Broadcast && rank != call.root) {
      source_.data = target_.data;
    } else if (reads_source(call, rank)) {
      source_.data = address_of(*call.source);
      if (!is_dense(*call.source) || (writes_target(call, rank) && would_be_overwritten(call))) {
        allocate(source_, *call.source);
        runtime::copy(queue_, *call.source, as_array(source_, *call.source));
      }
    }
    if (call.collective == Collective::Broadcast) target_.data = source_.data;
  }

  /// Null if this rank has none.
  char* source() const { return source_.data; }
  char* target() const { return target_.data; }

  /// After the engine has written `target`.
  void deliver() const {
    if (strided_target_) runtime::copy(queue_, as_array(target_, *strided_target_), *strided_target_);
  }

 private:
  struct Memory {
    char* data = nullptr;
    std::shared_ptr<void> on_host;
    std::optional<platform::StreamBuffer> on_gpu;
  };

  static char* address_of(const Argument& array) { return static_cast<char*>(const_cast<void*>(array.data)); }

  static bool is_dense(const Argument& array) {
    if (bytes_of(array) == 0) return true;
    int64_t stride = 1;
    for (size_t axis = array.rank; axis-- > 0; stride *= array.extent(axis))
      if (array.extent(axis) > 1 && array.stride(axis) != stride) return false;
    return true;
  }

  static Argument as_array(const Memory& memory, const Argument& like) {
    return {.kind = Argument::Kind::Array,
            .element_bytes = like.element_bytes,
            .data = memory.data,
            .rank = 1,
            .length = bytes_of(like) / like.element_bytes,
            .device = like.device};
  }

  bool would_be_overwritten(const Call& call) const {
    const bool works_in_place =
        call.collective == Collective::Reduce || call.collective == Collective::AllReduce;
    if (works_in_place && source_.data == target_.data) return false;
    return std::less()(source_.data, target_.data + bytes_of(*call.target)) &&
           std::less()(target_.data, source_.data + bytes_of(*call.source));
  }

  void allocate(Memory& memory, const Argument& like) const {
    const auto bytes = static_cast<int64_t>(bytes_of(like));
    if (!scope_) memory.on_host = detail::allocate(Device::cpu(), {&bytes, 1}, 1, false);
    memory.data = scope_ ? reinterpret_cast<char*>(memory.on_gpu.emplace(*scope_, bytes).address())
                         : static_cast<char*>(memory.on_host.get());
  }

  std::optional<platform::StreamScope> scope_;
  runtime::Queue queue_;
  Memory source_, target_;
  std::optional<Argument> strided_target_;
};

}  // namespace anytile::collective
