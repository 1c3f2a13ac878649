// The order of a tile's axes in memory. A permute only reorders strides. The tile is transposed, in
// registers, where a loop would otherwise read it with a stride.
#pragma once

#include "cpu/context.h"

namespace anytile::codegen::cpu {

/// Runs `body` with `value` contiguous along `axis`, if a transpose can make it so.
void along(Context& context, size_t axis, ir::Value value, const std::function<void()>& body);

/// Transposes a new `value` to row-major, unless its users can better choose the order themselves.
void settle_order(Context& context, ir::Value value);

/// Whether all arrays lie the same way, so that nothing need be transposed.
bool is_all_in_one_order(const analysis::Dataflow& dataflow);

}  // namespace anytile::codegen::cpu
