#include "check/tile.h"

#include <cmath>

#include "ir/arithmetic.h"
#include "ir/support.h"

namespace anytile::check {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Shape;

int64_t index_of(const Shape& coordinates, const Shape& shape) {
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) index = index * shape[axis] + coordinates[axis];
  return index;
}

int64_t slice_start(const ir::Op& op, const Tile& number, int64_t whole, int64_t part) {
  if (number[0].bits >= static_cast<uint64_t>(whole / part))
    report(op, fmt::format("{} names slice {} of {}", op.name(), number[0].bits, whole / part));
  return static_cast<int64_t>(number[0].bits) * part;
}

/// c += a * b for each matrix of the batch, adding along k in order.
template <typename T>
void accumulate_products(const std::vector<T>& a, const std::vector<T>& b, std::vector<T>& c,
                         const Shape& a_shape) {
  const int64_t depth = a_shape.back(), rows = a_shape[a_shape.size() - 2];
  const int64_t all_rows = std::ssize(a) / depth, columns = std::ssize(c) / all_rows;
  for (int64_t i = 0; i < all_rows; ++i)
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t j = 0; j < columns; ++j)
        c[i * columns + j] += a[i * depth + k] * b[(i / rows * depth + k) * columns + j];
}

template <typename Decode, typename Encode>
Tile multiply_as(std::span<const Tile* const> operands, const Shape& a_shape, const Decode& decode,
                 const Encode& encode) {
  std::array<std::vector<decltype(decode(0, 0))>, 3> numbers;
  for (size_t i = 0; i < 3; ++i)
    for (int64_t index = 0; index < std::ssize(*operands[i]); ++index) numbers[i].push_back(decode(i, index));
  accumulate_products(numbers[0], numbers[1], numbers[2], a_shape);
  Tile result;
  for (const auto sum : numbers[2]) result.push_back({encode(sum)});
  return result;
}

}  // namespace

Tile elementwise(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  Tile result(operands[0]->size());
  for (size_t i = 0; i < result.size(); ++i) {
    std::array<uint64_t, 3> bits{};
    for (size_t k = 0; k < operands.size(); ++k) bits[k] = (*operands[k])[i].bits;
    const size_t source = op.code != Opcode::Select ? 0 : bits[0] ? 1 : 2;
    result[i] = (*operands[source])[i];
    result[i].is_high_half &= op.family() != ir::Family::Convert;
    if (op.code == Opcode::Offset)
      result[i] =
          result[i].advanced(sign_extend(bits[1], ir::bit_width(function.type(op.operands[1]).scalar())),
                             function.type(op.result()).scalar());
    else
      result[i].bits = ir::evaluate(function, op, bits);
  }
  return result;
}

Tile rearrange(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  if (op.code == Opcode::Reshape) return *operands[0];
  const Shape &from = function.type(op.operands[0]).shape, &to = function.type(op.result()).shape;
  Tile result(ir::size_of(to));
  Shape source(from.size());
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const Shape at = ir::coordinates_of(i, to);
    size_t operand = 0;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      if (op.code == Opcode::Permute) {
        source[op.attrs.integers(Attr::Permutation)[axis]] = at[axis];
      } else if (op.code == Opcode::Extract) {
        source[axis] = slice_start(op, *operands[1 + axis], from[axis], to[axis]) + at[axis];
      } else {
        source[axis] = at[axis] % from[axis];
        if (op.code == Opcode::Cat && at[axis] >= from[axis]) operand = 1;
      }
    }
    result[i] = (*operands[operand])[index_of(source, from)];
  }
  return result;
}

Tile insert(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  const Shape &part = function.type(op.operands[0]).shape, &whole = function.type(op.result()).shape;
  Tile result = *operands[1];
  for (int64_t i = 0; i < ir::size_of(part); ++i) {
    Shape at = ir::coordinates_of(i, part);
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] += slice_start(op, *operands[2 + axis], whole[axis], part[axis]);
    result[index_of(at, whole)] = (*operands[0])[i];
  }
  return result;
}

Tile repack(const ir::Function& function, const ir::Op& op, const Tile& source) {
  const size_t from = ir::bit_width(function.type(op.operands[0]).scalar()),
               to = ir::bit_width(function.type(op.result()).scalar());
  Tile result(source.size() * from / to);
  for (size_t bit = 0; bit < source.size() * from; bit += 4)
    result[bit / to].bits |= (source[bit / from].bits >> bit % from & 15) << bit % to;
  return result;
}

Tile multiply(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  const Shape& a_shape = function.type(op.operands[0]).shape;
  const auto scalar = [&](size_t i) { return function.type(op.operands[i]).scalar(); };
  const auto scale = [&](size_t i, int64_t index) {
    if (op.code != Opcode::MmaFScaled || i == 2) return 1.0;
    const Shape &shape = function.type(op.operands[i]).shape,
                &blocks = function.type(op.operands[3 + i]).shape;
    Shape at = ir::coordinates_of(index, shape);
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] /= shape[axis] / blocks[axis];
    return ir::decode_float(scalar(3 + i), (*operands[3 + i])[index_of(at, blocks)].bits);
  };
  const auto bits_at = [&](size_t i, int64_t index) { return (*operands[i])[index].bits; };
  if (op.code != Opcode::MmaI)
    return multiply_as(
        operands, a_shape,
        [&](size_t i, int64_t index) {
          return ir::decode_float(scalar(i), bits_at(i, index)) * scale(i, index);
        },
        [&](double sum) { return ir::encode_float(scalar(2), sum); });
  const auto decode = [&](size_t i, int64_t index) {
    const uint64_t bits = bits_at(i, index);
    const bool is_signed = op.attrs.flag(i == 0 ? Attr::Signed : Attr::SignedRhs);
    return is_signed ? static_cast<uint64_t>(sign_extend(bits, ir::bit_width(scalar(i)))) : bits;
  };
  return multiply_as(operands, a_shape, decode,
                     [&](uint64_t sum) { return sum & low_bits(ir::bit_width(scalar(2))); });
}

void report(const ir::Op& op, std::string_view finding) {
  std::string message = fmt::format("{}: {}", to_string(op.location), finding);
  for (size_t i = 1; i < op.location.size(); ++i)
    message += fmt::format("\n  called from {}:{}", op.location[i].file, op.location[i].line);
  throw CheckError(message);
}

}  // namespace anytile::check
