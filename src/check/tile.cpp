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
    for (const Cell& cell : *operands[i]) numbers[i].push_back(decode(i, cell.bits));
  accumulate_products(numbers[0], numbers[1], numbers[2], a_shape);
  Tile result;
  for (const auto sum : numbers[2]) result.push_back({encode(sum)});
  return result;
}

}  // namespace

Shape coordinates_of(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) coordinates[axis] = index % shape[axis];
  return coordinates;
}

Tile elementwise(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  Tile result(operands[0]->size());
  for (size_t i = 0; i < result.size(); ++i) {
    std::array<uint64_t, 3> bits{};
    for (size_t k = 0; k < operands.size(); ++k) bits[k] = (*operands[k])[i].bits;
    const size_t source = op.code != Opcode::Select ? 0 : bits[0] ? 1 : 2;
    result[i] = {ir::evaluate(function, op, bits), (*operands[source])[i].origin};
  }
  return result;
}

Tile rearrange(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  if (op.code == Opcode::Reshape) return *operands[0];
  const Shape &from = function.type(op.operands[0]).shape, &to = function.type(op.result()).shape;
  Tile result(ir::size_of(to));
  Shape source(from.size());
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const Shape at = coordinates_of(i, to);
    size_t operand = 0;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      if (op.code == Opcode::Permute) {
        source[op.attrs.integers(Attr::Permutation)[axis]] = at[axis];
      } else if (op.code == Opcode::Extract) {
        const uint64_t slice = operands[1 + axis]->front().bits;
        if (slice >= static_cast<uint64_t>(from[axis] / to[axis]))
          report(op, fmt::format("extract takes slice {} of the {} along axis {}", slice,
                                 from[axis] / to[axis], axis));
        source[axis] = static_cast<int64_t>(slice) * to[axis] + at[axis];
      } else {
        source[axis] = at[axis] % from[axis];
        if (op.code == Opcode::Cat && at[axis] >= from[axis]) operand = 1;
      }
    }
    result[i] = (*operands[operand])[index_of(source, from)];
  }
  return result;
}

Tile multiply(const ir::Function& function, const ir::Op& op, std::span<const Tile* const> operands) {
  const Shape& a_shape = function.type(op.operands[0]).shape;
  const auto scalar = [&](size_t i) { return function.type(op.operands[i]).scalar(); };
  if (op.code == Opcode::MmaF)
    return multiply_as(
        operands, a_shape, [&](size_t i, uint64_t bits) { return ir::decode_float(scalar(i), bits); },
        [&](double sum) { return ir::encode_float(scalar(2), sum); });
  const auto decode = [&](size_t i, uint64_t bits) {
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
