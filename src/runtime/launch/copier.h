#pragma once

#include <cstring>

#include "platform/gpu/stream.h"
#include "runtime/launch/executable.h"
#include "support/support.h"

namespace anytile::runtime {

/// Copies between the host and wherever a launch's arrays are.
class Copier {
 public:
  explicit Copier(const Launch& launch) {
    if (launch.arrays.gpu) scope_.emplace(*launch.arrays.gpu, launch.stream);
    if (scope_ && scope_->is_capturing())
      fail(
          "a CUDA graph cannot capture a launch that copies its arrays; use their GPU's backend, or launch "
          "it "
          "outside the graph");
  }

  bool is_plain() const { return !scope_; }
  void copy(uint64_t to, uint64_t from, uint64_t bytes) const {
    if (scope_) return scope_->copy(to, from, bytes);
    std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes);
  }

 private:
  std::optional<platform::StreamScope> scope_;
};

}  // namespace anytile::runtime
