// Memory that a kernel has without being given it: globals, and what each block allocates.
#pragma once

#include "ir/function.h"

namespace anytile::passes {

/// One allocation: the globals, then a part for each block of the grid.
struct StaticMemory {
  std::string globals;  ///< Their initial bytes.
  int64_t bytes_per_block = 0;

  bool empty() const { return globals.empty() && bytes_per_block == 0; }
};

/// Gives a kernel that has `get_global` or `alloca` one more parameter, which points to its static memory,
/// and turns those operations into offsets from it.
StaticMemory place_static_memory(ir::Function& function);

}  // namespace anytile::passes
