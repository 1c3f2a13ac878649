// A quantised matrix in a kernel.
#pragma once

#include "ops/call.h"

namespace anytile::ops {

/// Checks `w` as a matrix of `columns`.
void check_quantized(const Call& call, const Quantized& w, int64_t columns);

inline bool has_four_bits(const Quantized& w) { return w.codes.type == DType::UInt8; }

/// Its numbers are read as T. A tile's columns are whole groups, or part of one.
template <typename T>
struct QuantizedArray {
  using Matrix = Tile<T, 2>;

  ArrayAs<T, 2> codes, scales;
  Optional<T, 2> zero_points;
  int group, rows_in_group;

  bool has_four_bits() const { return codes.type() == DType::UInt8; }

  /// [row, group], for the groups that the tile has a part in.
  Matrix of_groups(const ArrayAs<T, 2>& numbers, const Int& i, const Int& j, Tiling tile) const {
    const int groups = group == 0 ? 1 : std::max(1, tile.columns / group);
    const Int index = group == 0 ? Int(0) : j / std::max(1, group / tile.columns);
    if (rows_in_group == 1) return numbers.load({i, index}, {tile.rows, groups});
    if (rows_in_group >= tile.rows)
      return numbers.load({i / (rows_in_group / tile.rows), index}, {1, groups});
    return numbers.gather(std::tuple{as_column(i * tile.rows + arange(tile.rows)) / rows_in_group,
                                     as_row(index * groups + arange(groups))});
  }

  /// The even and the odd columns of four-bit codes.
  std::array<Tile<uint8_t, 2>, 2> halves(const Int& i, const Int& j, Tiling tile) const {
    const auto pairs = codes.load_stored({i, j}, {tile.rows, tile.columns / 2}).template as<uint8_t>();
    return {pairs & 15, pairs >> 4};
  }

  /// `fields` is [row, group, column].
  Tile<T, 3> less_zero_points(const Tile<T, 3>& fields, const Int& i, const Int& j, Tiling tile) const {
    if (zero_points) return fields - expand_dims(of_groups(*zero_points, i, j, tile), 2);
    return has_four_bits() ? fields - 8 : fields;
  }

  /// [row, group, column]
  Tile<T, 3> unscaled(const Int& i, const Int& j, Tiling tile) const {
    const int length = group == 0 ? tile.columns : std::min(group, tile.columns);
    if (!has_four_bits())
      return less_zero_points(reshape(codes.load({i, j}, tile), {tile.rows, -1, length}), i, j, tile);
    const auto [even, odd] = halves(i, j, tile);
    return less_zero_points(
        astype<T>(reshape(cat(expand_dims(even, 2), expand_dims(odd, 2), 2), {tile.rows, -1, length})), i, j,
        tile);
  }

  Matrix load(const Int& i, const Int& j, Tiling tile) const {
    return reshape(unscaled(i, j, tile) * expand_dims(of_groups(scales, i, j, tile), 2),
                   {tile.rows, tile.columns});
  }

  template <typename U>
  QuantizedArray<U> as() const {
    return {codes.template as<U>(), scales.template as<U>(),
            zero_points ? std::optional(zero_points->template as<U>()) : std::nullopt, group, rows_in_group};
  }
};

template <typename T>
struct Parameter<QuantizedArray<T>> {
  using Given = Quantized;

  static void pass(Arguments& arguments, const Quantized& w) {
    for (const Tensor* array : {&w.codes, &w.scales, &w.zero_points}) arguments.add_array(*array);
    arguments.add_constant(std::array{w.group, w.rows_in_group});
  }
  static QuantizedArray<T> receive(size_t& next, const Quantized& w) {
    using Matrix = Parameter<ArrayAs<T, 2>>;
    return {Matrix::receive(next, w.codes), Matrix::receive(next, w.scales),
            Parameter<Optional<T, 2>>::receive(next, w.zero_points), w.group, w.rows_in_group};
  }
};

}  // namespace anytile::ops
