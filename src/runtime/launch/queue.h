// The implementation of the public `Stream` and `Event`.
#pragma once

#include <chrono>

#include "anytile/stream.h"
#include "platform/gpu/stream.h"
#include "runtime/launch/erased_arguments.h"

namespace anytile::runtime {

/// Only a GPU's work is asynchronous, so the other devices need no state.
struct Queue {
  Device device;
  std::optional<platform::Stream> gpu = {};

  Destination destination() const {
    return {device.backend(), device.index(), gpu ? gpu->handle() : nullptr, gpu ? gpu->context() : nullptr};
  }
};

struct Marker {
  Device device;
  std::optional<platform::Event> gpu;
  std::chrono::steady_clock::time_point time;
};

inline ir::Grid grid_of(const Grid& grid) { return checked_grid({grid.x.value, grid.y.value, grid.z.value}); }

void copy(const Queue& queue, const detail::Argument& from, const detail::Argument& to);

}  // namespace anytile::runtime
