#pragma once

#include "ir/launch.h"

namespace anytile::platform {

/// The launch of a kernel that a user wrote for threads.
struct ThreadLaunch {
  struct Argument {
    const void* data;  ///< A value's bytes, or an array's first element.
    uint64_t bytes;    ///< Of the value, or from there to the end of the array.
    bool is_array;
    bool is_read_only;
  };

  ir::Grid grid, block;
  int64_t shared_bytes;
  std::vector<Argument> arguments;
};

}  // namespace anytile::platform
