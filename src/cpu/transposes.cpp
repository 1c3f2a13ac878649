#include "cpu/transposes.h"

#include <algorithm>

#include "cpu/helpers.h"
#include "cpu/loops.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

bool needs_transposing(const Context& context, Value value, size_t axis) {
  const std::optional<size_t> fastest = context.tiles.fastest_axis(value);
  const ir::Shape& shape = context.type(value).shape;
  return !context.strip && fastest && fastest != axis &&
         std::min(shape[*fastest], shape[axis]) >= kSmallestTranspose;
}

Buffer transposed(Context& context, Value value, size_t axis) {
  const ir::Type& tile = context.type(value);
  const size_t fastest = context.tiles.fastest_axis(value).value_or(0);
  const std::optional<Buffer> given = context.tiles.buffer(value);
  const Buffer from = given ? *given : context.tiles.allocate(tile.element, tile.shape, fastest);
  if (!given) fill(context, from, value);
  Buffer to = context.tiles.allocate(tile.element, tile.shape, axis);
  to.is_own = false;
  const std::string helper = context.out.add_helper(
      transpose_helper(context.target, tile.element.bytes(), tile.shape[axis], tile.shape[fastest]));
  ir::Shape planes = tile.shape;
  planes[axis] = planes[fastest] = 1;
  for_each(context, {.shape = planes, .independent = false}, [&](const Coordinates& at) {
    context.out.emit("{}({}, {}, {}, {});", helper, to.address(at), to.strides[fastest], from.address(at),
                     from.strides[axis]);
  });
  // The transpose itself keeps memory busy, so the next tile is prefetched later, while the transposed copy
  // is read.
  if (!from.ahead.empty() && context.prefetched.insert(from.pointer).second)
    to.upcoming = [=, shape = tile.shape](Coordinates at) {
      const Expr flat = fmt::format("({} * {} + {})", at[fastest], shape[axis], at[axis]);
      at[axis] = fmt::format("{} / {}", flat, shape[fastest]);
      at[fastest] = fmt::format("{} % {}", flat, shape[fastest]);
      return fmt::format("{} + {}", from.address(at), from.ahead);
    };
  return to;
}

}  // namespace

void along(Context& context, size_t axis, Value value, const std::function<void()>& body) {
  if (!needs_transposing(context, value, axis)) return body();
  // The transposed copy is used only within `body`, since later code may run on paths that skip this one.
  std::optional<Buffer> other = transposed(context, value, axis);
  std::swap(context.tiles.buffer(value), other);
  body();
  std::swap(context.tiles.buffer(value), other);
}

void settle_order(Context& context, Value value) {
  const size_t last = last_axis(context.type(value).shape);
  if (context.keeps_order || context.out.is_scalar(value) || !needs_transposing(context, value, last)) return;
  const auto decides_later = [&](const Op* user) {
    if (user->is_elementwise())
      return std::ranges::all_of(
          user->operands, [&](Value other) { return other == value || context.dataflow.splat(other); });
    return user->code == Opcode::Permute || user->code == Opcode::Reshape ||
           user->code == Opcode::StoreView || user->code == Opcode::StorePtr || user->code == Opcode::MmaF ||
           user->code == Opcode::MmaI;
  };
  if (!std::ranges::all_of(context.dataflow.users(value), decides_later))
    context.tiles.bind(value, transposed(context, value, last));
}

bool is_all_in_one_order(const analysis::Dataflow& dataflow) {
  std::set<size_t> orders;
  bool rearranges = false;
  ir::walk(dataflow.function().body, [&](const Op& op) {
    rearranges |= op.code == Opcode::Permute || op.code == Opcode::Reduce || op.code == Opcode::Scan;
    if (!analysis::is_view_access(op)) return;
    const std::vector<analysis::ViewAxis> axes = analysis::accessed_view(dataflow, op).axes;
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if (axes[axis].stride.is(1) &&
          axes[axis].tile < dataflow.function().type(analysis::accessed_tile(op)).size())
        orders.insert(axis);
  });
  return !rearranges && orders.size() == 1;
}

}  // namespace anytile::codegen::cpu
