// A map has the axes of its view, and the host makes it if it knows them all. Otherwise one *displaced* map
// of the host's serves every view of an array that has the same strides:
//
// - Two added axes move the start by any multiple of 16 bytes: one in steps of 16, and one in steps of 2^34.
//   Addresses wrap at 2^64, so that leads backwards too. They also stand in for the axes along which the
//   tile has one element.
// - An axis whose extent only the device knows is a window of the tile's length. To have n elements inside,
//   the tile starts n before the window's end, and the start moves to make up for that.
//
// Where the strides too are known only on the device, the producer makes a map there.
#include "gpu/lower/tensor_maps.h"

#include "gpu/lower/addressing.h"
#include "gpu/lower/operations.h"
#include "gpu/transform/tensor_access.h"

namespace anytile::gpu {
namespace {

/// The added axes have 2^kStepBits steps each, of 2^kFineStepBits and 2^kCoarseStepBits bytes.
constexpr int kStepBits = 30, kFineStepBits = 4, kCoarseStepBits = kFineStepBits + kStepBits;

analysis::View view_of(const Context& context, const Op& map) {
  return analysis::resolve_view(context.kernel.dataflow, map.operands[0]);
}

/// In the map's order.
std::vector<analysis::ViewAxis> axes_of(const Op& map, const analysis::View& view) {
  std::vector<analysis::ViewAxis> axes;
  for (const int64_t axis : map.attrs.integers(Attr::Order)) axes.push_back(view.axes[axis]);
  return axes;
}

/// A displaced map keeps the first two axes, or the only one.
constexpr size_t kKeptAxes = 2;

/// Whether the tile's position along this axis goes into the displacement of a displaced map.
bool is_window(const Context& context, const analysis::ViewAxis& axis) {
  return axis.tile == 1 || !has_host_extent(context.kernel, axis);
}

Val start_of(const Context& context, const Op& map) {
  return context.scalars[map.attrs.has(Attr::Displaced)
                             ? context.kernel.function.body.arguments[map.attrs.get(Attr::Displaced)]
                             : view_of(context, map).base];
}

Val host_map(Context& context, const Op& map) {
  const analysis::View view = view_of(context, map);
  std::vector<analysis::ViewAxis> axes = axes_of(map, view);
  if (map.attrs.has(Attr::Displaced)) {
    const int64_t bytes = ir::byte_size(view.scalar);
    axes.resize(std::min(axes.size(), kKeptAxes));
    for (analysis::ViewAxis& axis : axes) {
      if (is_window(context, axis)) axis.extent = {{}, axis.tile};
      if (axis.tile == 1) axis.stride = {{}, (int64_t{1} << kFineStepBits) / bytes};
    }
    for (const int bits : {kFineStepBits, kCoarseStepBits})
      axes.push_back({.extent = {{}, int64_t{1} << kStepBits}, .stride = {{}, (int64_t{1} << bits) / bytes}});
  }
  std::vector<Val> operands{start_of(context, map)};
  for (const auto member : {&analysis::ViewAxis::extent, &analysis::ViewAxis::stride})
    for (const analysis::ViewAxis& axis : axes) {
      const auto [value, constant] = axis.*member;
      operands.push_back(value ? context.scalars[context.kernel.dataflow.without_assumptions(value)]
                               : context.out.constant(Scalar::I64, constant));
    }
  Val made;
  context.out.at_entry([&] {
    made = context.out.pure(Opcode::HostMap, operands, {ir::Type::Kind::TensorMap}, description_of(map));
  });
  return made;
}

/// Along an axis that the map has as the view does.
Val coordinate_along(Context& context, const analysis::ViewAxis& axis) {
  // A wild index must stay outside the array, not wrap back into it. So must any index where the extent is
  // not positive, since the map then has 1.
  const int64_t last = INT32_MAX / axis.tile;
  const Val is_empty = less(context.dimension(axis.extent, Scalar::I32), 1, true);
  return select(is_empty, context.out.i32(last), minimum(context.scalars[axis.index], last)) * axis.tile;
}

std::vector<Val> displaced_corner(Context& context, const Op& map, std::span<const analysis::ViewAxis> axes) {
  ThreadBuilder& out = context.out;
  std::vector<Val> corner;
  Val start = context.scalars[view_of(context, map).base], is_inside = out.constant(Scalar::I1, 1);
  for (const analysis::ViewAxis& axis : axes) {
    if (!is_window(context, axis)) {
      corner.push_back(coordinate_along(context, axis));
      continue;
    }
    const Val room = room_along(context, axis),
              skipped = axis.tile == 1 ? out.i32(0) : out.i32(axis.tile) - room;
    if (axis.tile == 1) is_inside = is_inside & equal(room, 1);
    if (corner.size() < kKeptAxes) corner.push_back(skipped);
    const Val position =
        context.dimension({axis.index}, Scalar::I64) * axis.tile - resize(skipped, Scalar::I64);
    start = advance(start, position * context.dimension(axis.stride, Scalar::I64));
  }
  const Val bytes = convert(Opcode::PtrToInt, start, Scalar::I64) -
                    convert(Opcode::PtrToInt, start_of(context, map), Scalar::I64);
  corner.push_back(
      select(is_inside, resize(bytes >> kFineStepBits, Scalar::I32) & low_bits(kStepBits), INT32_MAX));
  corner.push_back(resize(bytes >> kCoarseStepBits, Scalar::I32));
  return corner;
}

}  // namespace

const Op& map_of(const Context& context, const Op& access) {
  return *context.kernel.dataflow.definition(access.operands[access.code == Opcode::TmaStore]);
}

ir::Attributes description_of(const Op& map) {
  ir::Integers box = map.attrs.integers(Attr::Box);
  if (map.attrs.has(Attr::Displaced)) {
    box.resize(std::min(box.size(), kKeptAxes));
    box.insert(box.end(), {1, 1});
  }
  return {{Attr::AType, map.attrs.get(Attr::AType)},
          {Attr::Box, box},
          {Attr::Swizzle, map.attrs.get(Attr::Swizzle)}};
}

/// Each new map follows an acquire. So by the time that its slot comes round again, all its loads have been
/// consumed.
Val current_map(Context& context, const Op& map) {
  ThreadBuilder& out = context.out;
  const TensorMapState& state = context.tensor_maps.at(map.result());
  if (state.host) return state.host;
  const auto in_slot = [&] {
    return out.pure(Opcode::DeviceMap, {state.slots, get(state.current) * kTensorMapBytes},
                    {ir::Type::Kind::TensorMap});
  };
  out.when(get(state.is_stale), [&] {
    set(state.is_stale, 0, out.constant(Scalar::I1, 0));
    set(state.current, 0, (get(state.current) + 1) % state.stages);
    const analysis::View view = view_of(context, map);
    std::vector<Val> operands{context.map_scratch, context.scalars[view.base]};
    // A map cannot be empty; see `coordinate_along`.
    for (const analysis::ViewAxis& axis : axes_of(map, view))
      operands.push_back(maximum(context.dimension(axis.extent, Scalar::I32), 1, true));
    for (const analysis::ViewAxis& axis : axes_of(map, view))
      operands.push_back(context.dimension(axis.stride, Scalar::I64));
    out.add(Opcode::BuildMap, operands, {}, description_of(map));
    out.add(Opcode::PublishMap, {in_slot(), context.map_scratch});
  });
  return in_slot();
}

std::vector<Val> corner_of(Context& context, const Op& access) {
  const Op& map = map_of(context, access);
  analysis::View view = view_of(context, map);
  for (size_t axis = 0; axis < view.axes.size(); ++axis) view.axes[axis].index = access.list()[axis];
  const std::vector<analysis::ViewAxis> axes = axes_of(map, view);
  if (map.attrs.has(Attr::Displaced)) return displaced_corner(context, map, axes);
  std::vector<Val> corner;
  for (const analysis::ViewAxis& axis : axes) corner.push_back(coordinate_along(context, axis));
  return corner;
}

void lower_tensor_map(Context& context, const Op& op) {
  ThreadBuilder& out = context.out;
  TensorMapState& state = context.tensor_maps[op.result()];
  if (!op.operands[1]) {
    state.host = host_map(context, op);
    return;
  }
  const Val pipeline = context.pipelines.at(op.operands[1]).handle;
  out.at_entry([&] {
    if (!context.map_scratch)
      context.map_scratch = out.buffer(kTensorMapBytes, kTensorMapBytes, {}, {{Attr::Dedicated, 1}});
    state.current = out.variable("map_slot", out.i32(0));
  });
  state.slots =
      out.buffer(kTensorMapBytes, kTensorMapBytes, pipeline, {{Attr::Dedicated, 1}, {Attr::InWorkspace, 1}});
  state.stages = out.pure(Opcode::StageCount, {pipeline}, i32_type());
  state.is_stale = out.variable("is_map_stale", out.constant(Scalar::I1, 1));
}

}  // namespace anytile::gpu
