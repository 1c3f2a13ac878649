#include "gpu/lower/addressing.h"

namespace anytile::gpu {
namespace {

Addressing view_addressing(Context& context, const Op& access, const Layout& layout) {
  const analysis::View view = analysis::accessed_view(context.kernel.dataflow, access);
  const ir::Shape& shape = context.type(analysis::accessed_location(access)).shape;
  // The thread's share of each sum is worked out once, and the register's share is a constant.
  std::vector<LinearMap> coordinates;
  std::vector<Val> room, strides;
  Val corner = context.out.constant(Scalar::I64, 0), own = corner;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Layout along = layout.then(coordinate_map(shape, axis));
    const Val first = map_bits(along.threads(), context.thread);
    coordinates.push_back(along.registers);
    strides.push_back(context.dimension(view.axes[axis].stride, Scalar::I64));
    room.push_back(room_along(context, view.axes[axis]) - first);
    corner = corner +
             context.dimension({view.axes[axis].index}, Scalar::I64) * view.axes[axis].tile * strides[axis];
    own = own + resize(first, Scalar::I64, true) * strides[axis];
  }
  const Val start = advance(advance(context.scalars[view.base], corner), own);
  const auto address = [=](Val r) {
    Val sum = start;
    for (size_t axis = 0; axis < coordinates.size(); ++axis)
      sum = advance(sum, resize(map_bits(coordinates[axis], r), Scalar::I64, true) * strides[axis]);
    return sum;
  };
  const auto is_enabled = [=](Val r) {
    Val all = r.builder->constant(Scalar::I1, 1);
    for (size_t axis = 0; axis < coordinates.size(); ++axis)
      all = all & less(map_bits(coordinates[axis], r), room[axis], true);
    return all;
  };
  return {address, is_enabled,
          [=](Val r, size_t axis) { return room[axis] - map_bits(coordinates[axis], r); }};
}

}  // namespace

Val room_along(Context& context, const analysis::ViewAxis& axis) {
  const auto is_wide = [&](Value value) { return context.type(value).scalar() == Scalar::I64; };
  const bool wide = is_wide(axis.index) ||
                    (axis.extent.value ? is_wide(axis.extent.value) : axis.extent.constant > INT32_MAX);
  const Scalar scalar = wide ? Scalar::I64 : Scalar::I32;
  const Val extent = maximum(context.dimension(axis.extent, scalar), 0, true),
            index = context.dimension({axis.index}, scalar);
  if (index.constant() == 0) return resize(minimum(extent, axis.tile), Scalar::I32);
  const Val whole = extent / axis.tile;
  return select(less(index, whole), context.out.i32(axis.tile),
                select(equal(index, whole), resize(extent % axis.tile, Scalar::I32), 0));
}

Addressing addressing_of(Context& context, const Op& access, const Layout& layout) {
  if (analysis::is_view_access(access)) return view_addressing(context, access, layout);
  const Value pointers = access.operands[0], mask = analysis::access_mask(access);
  return {[=, &context](Val r) { return context.element(pointers, layout, r); },
          [=, &context](Val r) {
            return mask ? context.element(mask, layout, r) : context.out.constant(Scalar::I1, 1);
          }};
}

}  // namespace anytile::gpu
