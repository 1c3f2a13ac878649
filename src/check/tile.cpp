#include "check/tile.h"

#include <cmath>

#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Shape;

template <typename T>
void copy_along(std::span<const int64_t> shape, const T* from, const int64_t* from_strides, T* to,
                const int64_t* to_strides) {
  while (!shape.empty() && shape.back() == 1) shape = shape.first(shape.size() - 1);
  if (shape.empty()) {
    *to = *from;
    return;
  }
  const int64_t count = shape[0], from_stride = *from_strides, to_stride = *to_strides;
  for (int64_t i = 0; i < count; ++i) {
    if (shape.size() == 1)
      to[i * to_stride] = from[i * from_stride];
    else
      copy_along(shape.subspan(1), from + i * from_stride, from_strides + 1, to + i * to_stride,
                 to_strides + 1);
  }
}

Window whole(const Shape& shape) { return {0, ir::row_major_strides(shape)}; }

Window slice(const Shape& shape, const Shape& part, Operands numbers) {
  Window window = whole(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    window.first += static_cast<int64_t>(numbers[axis]->at(0)) * part[axis] * window.strides[axis];
  return window;
}

}  // namespace

bool any_shadows(Operands operands) {
  return std::ranges::any_of(operands, [](const Tile* tile) { return !tile->shadows.empty(); });
}

void copy(const Shape& shape, const Tile& from, const Window& source, Tile& to, const Window& target) {
  copy_along(shape, &from.bits[source.first], source.strides.data(), &to.bits[target.first],
             target.strides.data());
  if (from.shadows.empty() && to.shadows.empty()) return;
  const Shadow none;
  const Shape still(shape.size());
  const bool has_shadows = !from.shadows.empty();
  copy_along(shape, has_shadows ? &from.shadows[source.first] : &none,
             (has_shadows ? source.strides : still).data(), &to.own_shadow(target.first),
             target.strides.data());
}

void rearrange(const ir::Function& function, const ir::Op& op, Operands operands, Tile& result) {
  const Shape &from = function.type(op.operands[0]).shape, &to = function.type(op.result()).shape;
  if (op.code == Opcode::Reshape || op.code == Opcode::Insert) {
    result = *operands[op.code == Opcode::Insert];
    if (op.code == Opcode::Insert)
      copy(from, *operands[0], whole(from), result, slice(to, from, operands.subspan(2)));
    return;
  }
  result.reset(ir::size_of(to));
  Window source = op.code == Opcode::Extract ? slice(from, to, operands.subspan(1)) : whole(from),
         target = whole(to);
  if (op.code == Opcode::Cat) {
    const auto axis = op.attrs.get<size_t>(Attr::Axis);
    for (const Tile* half : operands) {
      copy(from, *half, source, result, target);
      target.first = from[axis] * target.strides[axis];
    }
    return;
  }
  const Shape strides = source.strides;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (op.code == Opcode::Permute)
      source.strides[axis] = strides[op.attrs.integers(Attr::Permutation)[axis]];
    if (op.code == Opcode::Broadcast && from[axis] == 1) source.strides[axis] = 0;
  }
  copy(to, *operands[0], source, result, target);
}

void repack(const ir::Function& function, const ir::Op& op, const Tile& source, Tile& result) {
  const size_t from = ir::bit_width(function.type(op.operands[0]).scalar()),
               to = ir::bit_width(function.type(op.result()).scalar());
  result = {std::vector<uint64_t>(source.size() * from / to)};
  for (size_t bit = 0; bit < source.size() * from; bit += 4) {
    result.bits[bit / to] |= (source.bits[bit / from] >> bit % from & 15) << bit % to;
    if (source.shadows.empty()) continue;
    result.own_shadow(bit / to).take_taint(source.shadows[bit / from]);
    if (source.shadows[bit / from].error > 0) result.shadows[bit / to].error = INFINITY;
  }
}

std::string to_string(ir::Element element, uint64_t bits) {
  if (element.is_pointer) return fmt::format("{:#x}", bits);
  if (element.scalar == ir::Scalar::I1) return bits ? "true" : "false";
  if (element.is_integer()) return std::to_string(sign_extend(bits, ir::bit_width(element.scalar)));
  const double number = ir::decode_float(element.scalar, bits);
  if (std::isnan(number)) return "nan";
  if (element.scalar == ir::Scalar::F64) return fmt::format("{}", number);
  return ir::bit_width(element.scalar) == 32 ? fmt::format("{}", static_cast<float>(number))
                                             : fmt::format("{:.5g}", number);
}

}  // namespace anytile::check
