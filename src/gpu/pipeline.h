// The one list of passes that takes a kernel from the tile IR to the thread IR.
#pragma once

#include "gpu/pass_context.h"

namespace anytile::gpu {

struct Pass {
  std::string_view name;
  void (*run)(ir::Function&, PassContext&);
  ir::Level level = ir::Level::Scheduled;  ///< Of its result.
};

std::span<const Pass> passes();

}  // namespace anytile::gpu
