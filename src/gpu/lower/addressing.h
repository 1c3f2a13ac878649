#pragma once

#include "gpu/lower/context.h"

namespace anytile::gpu {

/// Where the elements of an access are, through a view and through pointers alike. Each takes a register's
/// number.
struct Addressing {
  std::function<Val(Val)> address, is_enabled;
  /// Of a view: how many elements lie inside it along an axis, from this one on. It may be negative.
  std::function<Val(Val, size_t axis)> room = {};
};

/// How many elements of the access's tile lie inside the view, as an i32. A negative index counts as a large
/// one.
Val room_along(Context& context, const analysis::ViewAxis& axis);

Addressing addressing_of(Context& context, const Op& access, const Layout& layout);

}  // namespace anytile::gpu
