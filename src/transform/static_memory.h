// Memory that a kernel has without an argument for it: globals, and what each tile block allocates.
#pragma once

#include "ir/function.h"

namespace anytile::transform {

constexpr int64_t kStaticAlignment = 256;

struct GlobalPlace {
  /// The name, size and a hash of the initial value. A bundle of version 1 does not say which module each
  /// kernel came from, so globals that are defined differently are kept apart.
  std::string key;
  size_t offset, bytes;
};

/// One allocation: the globals, then a part for each tile block.
struct StaticMemory {
  std::string globals;  ///< Their initial bytes.
  std::vector<GlobalPlace> places;
  int64_t bytes_per_block = 0;

  bool empty() const { return globals.empty() && bytes_per_block == 0; }
};

/// Gives a kernel that has `get_global` or `alloca` one more parameter, which points to its static memory,
/// and turns those operations into offsets from it.
StaticMemory place_static_memory(ir::Function& function);

/// For a kernel that finds this memory itself. Gives it a parameter for each global and each `alloca`, and
/// returns those operations, whose results are now the parameters.
std::vector<ir::Op> hoist_static_memory(ir::Function& function);

/// Of the global that `get_global` names.
std::string initial_bytes(const ir::Function& function, const ir::Op& get_global);

}  // namespace anytile::transform
