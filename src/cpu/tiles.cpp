#include "cpu/tiles.h"

#include <algorithm>
#include <set>

#include "support/support.h"

namespace anytile::codegen::cpu {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

Buffer Tiles::allocate(ir::Element element, const ir::Shape& shape, std::optional<size_t> inner) {
  Buffer buffer{out_.reserve("tile", c_type(element), ir::size_of(shape) * element.bytes()),
                strides_of(shape, inner)};
  buffer.is_own = buffer.is_row_major(shape);
  return buffer;
}

void Tiles::bind(Value value, Buffer buffer) {
  if (out_.is_scalar(value)) return out_.define_scalar(value, buffer.pointer + "[0]");
  buffers_[value] = std::move(buffer);
}

void Tiles::add_rule(const Op& op) {
  fastest_[op.result()] = inherited_axis(op);
  buffers_[op.result()] = rearranged_buffer(op);
}

const Op* Tiles::rule(Value value) const {
  return out_.is_scalar(value) || buffers_[value] ? nullptr : out_.dataflow().definition(value);
}

Expr Tiles::element(Value value, const Coordinates& at) {
  if (out_.is_scalar(value)) return out_.scalar(value);
  if (const std::optional<Buffer>& buffer = buffers_[value]) return buffer->at(at);
  return out_.element_name(value, at, [&] { return compute_element(*rule(value), at); });
}

Expr Tiles::compute_element(const Op& op, const Coordinates& at) {
  const ir::Type& result = out_.type(op.result());
  if (op.operands.empty()) return out_.generated_element(op, position(at, strides_of(result.shape)));
  if (!op.is_elementwise()) return element(op.operands[0], source_coordinates(op, at));
  std::vector<Expr> operands;
  for (const Value operand : op.operands) operands.push_back(element(operand, at));
  return out_.let(c_type(result.element), "t", elementwise(Dialect::C, out_.function(), op, operands));
}

Coordinates Tiles::source_coordinates(const Op& op, const Coordinates& at) const {
  const ir::Shape &from = shape(op.operands[0]), &to = shape(op.result()),
                  strides = ir::row_major_strides(from);
  const std::vector<std::optional<size_t>> moved = moved_axes(op);
  Coordinates source(from.size(), "0");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    if (op.code == Opcode::Broadcast) {
      source[axis] = at[axis];
    } else if (op.code == Opcode::Extract) {
      source[axis] = format("(({} & {}) * {}l + {})", out_.scalar(op.list()[axis]), from[axis] / to[axis] - 1,
                            to[axis], at[axis]);
    } else if (moved[axis]) {
      source[axis] = at[*moved[axis]];
    } else if (from[axis] * strides[axis] == to.back() && is_flat(op.operands[0], axis)) {
      source[last_axis(from)] = at.back();  // A division here would keep the loop from vectorising.
      break;
    } else {
      source[axis] = format("((u64)({}) / {} % {})", position(at, strides_of(to)), strides[axis], from[axis]);
    }
  }
  return source;
}

std::vector<std::optional<size_t>> Tiles::moved_axes(const Op& op) const {
  const ir::Shape &from = shape(op.operands[0]), &to = shape(op.result());
  const ir::Shape from_strides = ir::row_major_strides(from), to_strides = ir::row_major_strides(to);
  std::vector<std::optional<size_t>> moved(from.size());
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (op.code == Opcode::Permute) moved[op.attrs.integers(ir::Attr::Permutation)[axis]] = axis;
    for (size_t old = 0; op.code == Opcode::Reshape && old < from.size(); ++old)
      if (from[old] == to[axis] && from_strides[old] == to_strides[axis]) moved[old] = axis;
  }
  return moved;
}

std::optional<Buffer> Tiles::rearranged_buffer(const Op& op) const {
  if ((op.code != Opcode::Permute && op.code != Opcode::Reshape) || !buffers_[op.operands[0]])
    return std::nullopt;
  const Buffer& source = *buffers_[op.operands[0]];
  const ir::Shape &from = shape(op.operands[0]), &to = shape(op.result());
  Buffer buffer{source.pointer, strides_of(to), false, source.ahead};
  if (op.code == Opcode::Reshape && source.is_row_major(from)) return buffer;
  const ir::Shape from_strides = ir::row_major_strides(from), to_strides = ir::row_major_strides(to);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (op.code == Opcode::Permute)
      buffer.strides[axis] = source.strides[op.attrs.integers(ir::Attr::Permutation)[axis]];
    if (op.code == Opcode::Permute || to[axis] == 1) continue;
    // A reshape may split an axis, but not merge two.
    size_t old = 0;
    while (from_strides[old] > to_strides[axis]) ++old;
    if (to[axis] * to_strides[axis] > from[old] * from_strides[old]) return std::nullopt;
    const std::string steps = std::to_string(to_strides[axis] / from_strides[old]);
    buffer.strides[axis] = steps == "1"                 ? source.strides[old]
                           : source.strides[old] == "1" ? steps
                                                        : format("({} * {})", steps, source.strides[old]);
  }
  return buffer;
}

std::optional<size_t> Tiles::fastest_axis(Value value) const {
  return buffers_[value] ? buffers_[value]->contiguous_axis(shape(value)) : fastest_[value];
}

std::optional<size_t> Tiles::inherited_axis(const Op& op) const {
  if (op.code == Opcode::Broadcast) return std::nullopt;
  for (const Value operand : op.operands) {
    const std::optional<size_t> axis = fastest_axis(operand);
    if (!axis) continue;
    if (op.family() == ir::Family::Rearrange) return moved_axes(op)[*axis];
    if (shape(op.result())[*axis] > 1) return axis;
  }
  return std::nullopt;
}

bool Tiles::is_flat(Value value, size_t first) const {
  const auto inner = [&](Value tile) {
    return ir::Shape(shape(tile).begin() + static_cast<int64_t>(first), shape(tile).end());
  };
  std::set<Value> seen;
  const std::function<bool(Value)> holds_for = [&](Value tile) {
    if (!seen.insert(tile).second || ir::size_of(inner(tile)) == 1) return true;
    if (inner(tile) != inner(value)) return false;
    if (const std::optional<Buffer>& buffer = buffers_[tile]) return buffer->is_row_major(shape(tile), first);
    const Op& op = *rule(tile);
    return (op.is_elementwise() || op.code == Opcode::Broadcast || op.operands.empty()) &&
           std::ranges::all_of(op.operands, holds_for);
  };
  return holds_for(value);
}

}  // namespace anytile::codegen::cpu
