// The function that runs a range of tile blocks, around the code of one.
#pragma once

#include "cpu/context.h"
#include "cpu/mma.h"

namespace anytile::codegen::cpu {

/// Returns the source of the function `name`, after those that it calls.
std::string write_entry(Context& context, const Mmas& mmas, std::string_view name,
                        const std::function<void()>& lower_tile_block);

}  // namespace anytile::codegen::cpu
