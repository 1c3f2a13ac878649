// The order of a tile's axes in memory. A permute only reorders strides. The tile is transposed, in
// registers, where a loop would otherwise read it with a stride.
#include "cpu/helpers.h"
#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {

using ir::Op;
using ir::Opcode;
using ir::Value;

std::vector<std::optional<size_t>> LoopLowering::moved_axes(const Op& op) const {
  const ir::Shape &from = type(op.operands[0]).shape, &to = type(op.result()).shape;
  const ir::Shape from_strides = ir::row_major_strides(from), to_strides = ir::row_major_strides(to);
  std::vector<std::optional<size_t>> moved(from.size());
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (op.code == Opcode::Permute) moved[op.attrs.integers(ir::Attr::Permutation)[axis]] = axis;
    for (size_t old = 0; op.code == Opcode::Reshape && old < from.size(); ++old)
      if (from[old] == to[axis] && from_strides[old] == to_strides[axis]) moved[old] = axis;
  }
  return moved;
}

std::optional<Buffer> LoopLowering::rearranged_buffer(const Op& op) const {
  if ((op.code != Opcode::Permute && op.code != Opcode::Reshape) || !buffers_[op.operands[0]])
    return std::nullopt;
  const Buffer& source = *buffers_[op.operands[0]];
  const ir::Shape &from = type(op.operands[0]).shape, &to = type(op.result()).shape;
  Buffer buffer{source.pointer, strides_of(to), false, source.ahead};
  if (op.code == Opcode::Reshape && source.is_row_major(from)) return buffer;
  const std::vector<std::optional<size_t>> moved = moved_axes(op);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    if (!moved[axis]) return std::nullopt;
    buffer.strides[*moved[axis]] = source.strides[axis];
  }
  return buffer;
}

std::optional<size_t> LoopLowering::fastest_axis(Value value) const {
  return buffers_[value] ? buffers_[value]->contiguous_axis(type(value).shape) : fastest_[value];
}

std::optional<size_t> LoopLowering::inherited_axis(const Op& op) const {
  if (op.code == Opcode::Broadcast) return std::nullopt;
  for (const Value operand : op.operands) {
    const std::optional<size_t> axis = fastest_axis(operand);
    if (!axis) continue;
    if (op.family() == ir::Family::Rearrange) return moved_axes(op)[*axis];
    if (type(op.result()).shape[*axis] > 1) return axis;
  }
  return std::nullopt;
}

bool LoopLowering::needs_transposing(Value value, size_t axis) const {
  const std::optional<size_t> fastest = fastest_axis(value);
  return !strip_ && fastest && fastest != axis &&
         std::min(type(value).shape[*fastest], type(value).shape[axis]) >= kSmallestTranspose;
}

Buffer LoopLowering::transposed(Value value, size_t axis) {
  const ir::Type& tile = type(value);
  const size_t fastest = *fastest_axis(value);
  const auto laid_out = [&](size_t inner) {
    return Buffer{allocate(tile.element, tile.shape).pointer, strides_of(tile.shape, inner), false};
  };
  const Buffer from = buffers_[value] ? *buffers_[value] : laid_out(fastest);
  if (!buffers_[value]) fill(from, value);
  Buffer to = laid_out(axis);
  const std::string helper =
      add_helper(transpose_helper(target_, tile.element.bytes(), tile.shape[axis], tile.shape[fastest]));
  ir::Shape planes = tile.shape;
  planes[axis] = planes[fastest] = 1;
  for_each({.shape = planes, .independent = false}, [&](const Coordinates& at) {
    emit("{}({}, {}, {}, {});", helper, to.address(at), to.strides[fastest], from.address(at),
         from.strides[axis]);
  });
  // The transpose itself keeps memory busy, so the next tile is prefetched later, while the transposed copy
  // is read.
  if (!from.ahead.empty() && prefetched_.insert(from.pointer).second)
    to.upcoming = [=, shape = tile.shape](Coordinates at) {
      const Expr flat = fmt::format("({} * {} + {})", at[fastest], shape[axis], at[axis]);
      at[axis] = fmt::format("{} / {}", flat, shape[fastest]);
      at[fastest] = fmt::format("{} % {}", flat, shape[fastest]);
      return fmt::format("{} + {}", from.address(at), from.ahead);
    };
  return to;
}

void LoopLowering::along(size_t axis, Value value, const std::function<void()>& body) {
  if (!needs_transposing(value, axis)) return body();
  // The transposed copy is used only within `body`, since later code may run on paths that skip this one.
  std::optional<Buffer> other = transposed(value, axis);
  std::swap(buffers_[value], other);
  body();
  std::swap(buffers_[value], other);
}

void LoopLowering::settle_order(Value value) {
  const size_t last = last_axis(type(value).shape);
  if (keeps_order_ || is_scalar(value) || !needs_transposing(value, last)) return;
  const auto decides_later = [&](const Op* user) {
    if (user->is_elementwise())
      return std::ranges::all_of(user->operands,
                                 [&](Value other) { return other == value || dataflow().splat(other); });
    return user->code == Opcode::Permute || user->code == Opcode::Reshape ||
           user->code == Opcode::StoreView || user->code == Opcode::MmaF || user->code == Opcode::MmaI;
  };
  if (!std::ranges::all_of(dataflow().users(value), decides_later)) bind(value, transposed(value, last));
}

bool LoopLowering::is_all_in_one_order() const {
  std::set<size_t> orders;
  bool rearranges = false;
  ir::walk(function().body, [&](const Op& op) {
    rearranges |= op.code == Opcode::Permute || op.code == Opcode::Reduce || op.code == Opcode::Scan;
    if (!analysis::is_view_access(op)) return;
    const std::vector<analysis::ViewAxis> axes = analysis::accessed_view(dataflow(), op).axes;
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if (axes[axis].stride.is(1) && axes[axis].tile < type(analysis::accessed_tile(op)).size())
        orders.insert(axis);
  });
  return !rearranges && orders.size() == 1;
}

}  // namespace anytile::codegen::cpu
