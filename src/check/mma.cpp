#include "check/mma.h"

#include <cmath>

#include "check/tolerance.h"
#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Shape;

/// The sizes of a batched MMA.
struct Sizes {
  int64_t all_rows, rows, columns, k_extent;

  int64_t row_of_b(int64_t row, int64_t k) const { return row / rows * k_extent + k; }
};

template <typename T>
using Matrices = std::array<std::vector<T>, 3>;

/// c + a * b, adding along K in order.
template <typename T>
std::vector<T> multiply_add(const Sizes& sizes, Matrices<T> matrices) {
  auto& [a, b, c] = matrices;
  // The compiler vectorises only a strip of fixed width that stays in registers.
  const auto add_strips = [&, &a = a, &b = b, &c = c]<int64_t width>() {
    for (int64_t i = 0; i < sizes.all_rows; ++i)
      for (int64_t j = 0; j < sizes.columns; j += width) {
        std::array<T, width> sums;
        std::copy_n(&c[i * sizes.columns + j], width, sums.begin());
        const T* row = &b[sizes.row_of_b(i, 0) * sizes.columns + j];
        for (int64_t k = 0; k < sizes.k_extent; ++k, row += sizes.columns)
#pragma GCC unroll 16
          for (int64_t n = 0; n < width; ++n) sums[n] += a[i * sizes.k_extent + k] * row[n];
        std::ranges::copy(sums, &c[i * sizes.columns + j]);
      }
  };
  sizes.columns >= 16 ? add_strips.template operator()<16>() : add_strips.template operator()<1>();
  return std::move(c);
}

/// Expands block scales to one for each element of the operand.
Tile spread(const Tile& scales, const Shape& blocks, const Shape& shape) {
  Shape split, strides;
  const Shape block_strides = ir::row_major_strides(blocks);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    split.insert(split.end(), {blocks[axis], shape[axis] / blocks[axis]});
    strides.insert(strides.end(), {block_strides[axis], 0});
  }
  Tile all{std::vector<uint64_t>(ir::size_of(shape))};
  copy(split, scales, {0, strides}, all, {0, ir::row_major_strides(split)});
  return all;
}

/// An operand times its scales, or the accumulator.
struct Numbers {
  std::vector<double> values;
  std::vector<Shadow> shadows;
};

Numbers decode(const ir::Function& function, const ir::Op& op, Operands operands, size_t which) {
  const ir::Type& type = function.type(op.operands[which]);
  const Tile& tile = *operands[which];
  Numbers numbers{std::vector<double>(tile.size()), tile.shadows};
  for (size_t i = 0; i < tile.size(); ++i) numbers.values[i] = ir::decode_float(type.scalar(), tile.bits[i]);
  if (op.code != Opcode::MmaFScaled || which == 2) return numbers;
  const ir::Type& blocks = function.type(op.operands[3 + which]);
  const Tile scales = spread(*operands[3 + which], blocks.shape, type.shape);
  numbers.shadows.resize(std::max(numbers.shadows.size(), scales.shadows.size()));
  for (size_t i = 0; i < tile.size(); ++i) {
    const double scale = ir::decode_float(blocks.scalar(), scales.bits[i]);
    numbers.values[i] *= scale;
    if (numbers.shadows.empty()) continue;
    Shadow& shadow = numbers.shadows[i];
    shadow.take_taint(scales.shadow(i));
    shadow.error = scales.shadow(i).error > 0 ? INFINITY : shadow.error * std::fabs(scale);
  }
  return numbers;
}

/// A taint anywhere in a row of A or a column of B reaches the accumulator, even times zero, since padding
/// may be NaN. The exception is a row of B that is all padding and meets a zero weight that is `Drowned`
/// padding, as in masked attention: only the weight's taint counts. An error reaches the accumulator too, for
/// `bound_errors` to measure.
void inherit(const Sizes& sizes, const Matrices<Shadow>& shadows, const Tile& weights, Tile& result) {
  const auto merge = [](Shadow& into, const Shadow& from) {
    into.take_taint(from);
    if (from.error > 0) into.error = INFINITY;
  };
  const auto& [a, b, c] = shadows;
  if (a.empty() && b.empty() && c.empty()) return;
  const int64_t batches = sizes.all_rows / sizes.rows;
  std::vector<Shadow> columns(batches * sizes.columns), padded_rows(batches * sizes.k_extent);
  for (int64_t k = 0; !b.empty() && k < std::ssize(padded_rows); ++k) {
    const std::span row(&b[k * sizes.columns], sizes.columns);
    const bool is_padded =
        std::ranges::all_of(row, [](const Shadow& shadow) { return shadow.taint == Taint::Padding; });
    for (int64_t j = 0; j < sizes.columns; ++j)
      merge(is_padded ? padded_rows[k] : columns[k / sizes.k_extent * sizes.columns + j], row[j]);
  }
  for (int64_t i = 0; i < sizes.all_rows; ++i) {
    Shadow row;
    for (int64_t k = 0, place = i * sizes.k_extent; k < sizes.k_extent; ++k, ++place) {
      const Shadow weight = a.empty() ? Shadow() : a[place];
      merge(row, weight);
      if (weight.taint != Taint::Drowned || weights.bits[place] != 0)
        merge(row, padded_rows[sizes.row_of_b(i, k)]);
    }
    for (int64_t j = 0, place = i * sizes.columns; j < sizes.columns; ++j, ++place) {
      merge(result.own_shadow(place) = row, columns[i / sizes.rows * sizes.columns + j]);
      if (!c.empty()) merge(result.shadows[place], c[place]);
    }
  }
}

/// `adder` is the precision of each addition, and `accumulator` the type of the result.
void bound_errors(const Sizes& sizes, const Matrices<double>& values, const Matrices<Shadow>& shadows,
                  double adder, ir::Scalar accumulator, Tile& result) {
  Matrices<double> least = values, most = values;
  bool are_integers = true;
  for (size_t which = 0; which < 3; ++which)
    for (size_t i = 0; i < values[which].size(); ++i) {
      const double value = std::fabs(values[which][i]),
                   error = shadows[which].empty() ? 0 : shadows[which][i].error;
      least[which][i] = value;
      most[which][i] = value + error;
      are_integers &= error == 0 && value == std::floor(value);
    }
  const std::vector<double> exact = multiply_add(sizes, std::move(least)),
                            widest = multiply_add(sizes, std::move(most));
  for (size_t i = 0; i < result.size(); ++i)
    result.own_shadow(i).error =
        nan_as_infinity(widest[i] - exact[i]) +
        error_of_sum({sizes.k_extent + 1, widest[i], are_integers}, adder, accumulator);
}

}  // namespace

void multiply(const ir::Function& function, const ir::Op& op, Operands operands, bool bounds_error,
              Tile& result) {
  const auto type = [&](size_t which) -> const ir::Type& { return function.type(op.operands[which]); };
  const Shape& shape = type(0).shape;
  const Sizes sizes{type(0).size() / shape.back(), shape[shape.size() - 2], type(1).shape.back(),
                    shape.back()};
  const ir::Scalar accumulator = type(2).scalar();
  result.reset(operands[2]->size());
  Matrices<Shadow> shadows;
  if (op.code == Opcode::MmaI) {
    Matrices<uint64_t> integers;
    for (size_t which = 0; which < 3; ++which) {
      integers[which] = operands[which]->bits;
      shadows[which] = operands[which]->shadows;
      if (const int width = ir::bit_width(type(which).scalar());
          op.attrs.flag(which == 0 ? Attr::Signed : Attr::SignedRhs))
        for (uint64_t& bits : integers[which]) bits = sign_extend(bits, width);
    }
    result.bits = multiply_add(sizes, std::move(integers));
    for (uint64_t& bits : result.bits) bits &= low_bits(ir::bit_width(accumulator));
    return inherit(sizes, shadows, *operands[0], result);
  }
  Matrices<double> values;
  for (size_t which = 0; which < 3; ++which) {
    Numbers numbers = decode(function, op, operands, which);
    values[which] = std::move(numbers.values);
    shadows[which] = std::move(numbers.shadows);
  }
  inherit(sizes, shadows, *operands[0], result);
  if (bounds_error)
    bound_errors(sizes, values, shadows, precision_of_mma(type(0).scalar(), accumulator), accumulator,
                 result);
  std::ranges::transform(multiply_add(sizes, std::move(values)), result.bits.begin(),
                         [&](double total) { return ir::encode_float(accumulator, total); });
}

}  // namespace anytile::check
