// Kernels along rows of any length. Their arrays are [batch, row, column].
#pragma once

#include <limits>

#include "ops/call.h"
#include "ops/long_sum.h"

namespace anytile::ops {

struct RowTiling {
  Tiling tile;
  int is_whole;  ///< One tile covers a row.
};

/// `kept_arrays` is the number of arrays whose rows the kernel would rather keep than read again.
RowTiling tiling_of_rows(const Call& call, const Tensor& x, int kept_arrays);
/// How many tile blocks a row should be split among, to keep the device busy.
int64_t splits_of_rows(const Call& call, const Tensor& x, RowTiling tiling);
constexpr int kMaxRowSplits = 1024;

inline Grid grid_of_rows(const Tensor& x, RowTiling tiling, int64_t splits = 1) {
  return {ceil_div(x.extent(1), tiling.tile.rows), x.extent(0), splits};
}

template <typename T>
constexpr T kHighest = std::floating_point<T> ? std::numeric_limits<T>::infinity()
                                              : std::numeric_limits<T>::max();
template <typename T>
constexpr T kLowest = std::floating_point<T> ? -kHighest<T> : std::numeric_limits<T>::lowest();

/// A tile block's rows, cut into pieces of one tile. With one piece, intermediate results are materialised
/// once. With more, each use is a loop that rematerialises them.
template <typename T>
class Rows {
 public:
  using Matrix = Tile<T, 2>;
  /// A function from a piece's number to its tile.
  using Pieces = std::function<Matrix(const Int& piece)>;

  Rows(const ArrayAs<T, 3>& x, RowTiling tiling)
      : tile_(tiling.tile), is_whole_(tiling.is_whole != 0), length_(x.shape(2)) {}

  Scalar<T> length() const { return astype<T>(length_); }
  Index<3> index(const Int& piece) const { return {block_id(1), block_id(0), piece}; }
  Tile<int, 2> columns(const Int& piece) const {
    return as_row(piece * tile_.columns + arange(tile_.columns));
  }
  Tile<bool, 2> is_inside(const Int& piece) const { return columns(piece) < length_; }

  Pieces keep(const Pieces& pieces) const {
    if (!is_whole_) return pieces;
    return [only = pieces(0)](const Int& /*piece*/) { return only; };
  }
  Pieces read(const ArrayAs<T, 3>& x, Padding padding = Padding::Zero, Here here = Here()) const {
    return keep([=, this](const Int& piece) { return x.load(index(piece), tile_, padding, here); });
  }
  /// Loads a piece of a vector that all rows share.
  Matrix shared(const ArrayAs<T, 1>& vector, const Int& piece) const {
    return as_row(vector.load_vector({piece}, tile_.columns));
  }
  /// Loads one number for each row, from an array of [batch, row].
  template <typename U>
  Tile<U, 2> one_for_each(const ArrayAs<U, 2>& numbers) const {
    return as_column(numbers.load_vector({block_id(1), block_id(0)}, tile_.rows));
  }

  void each(const std::function<void(const Int& piece)>& use) const {
    if (is_whole_) return use(0);
    const auto [first, end] = own_pieces();
    for (const Int& piece : range(first, end)) use(piece);
  }
  void write(const ArrayAs<T, 3>& out, const Pieces& pieces, Here here = Here()) const {
    each([&](const Int& piece) { out.store(index(piece), pieces(piece), here); });
  }
  void write_one_for_each(const ArrayAs<T, 2>& out, const Matrix& column, Here here = Here()) const {
    out.store({block_id(1), block_id(0)}, reshape(column, {tile_.rows}), here);
  }

  // Each of these reductions gives a column. The padding of the pieces must not change the result.
  Matrix sum(const Pieces& pieces) const {
    if (is_whole_) return anytile::sum(pieces(0), 1, keepdims);
    const auto [first, end] = own_pieces();
    LongSum<T> total({tile_.rows, 1}, true);
    for (const Int& start : range(first, end, kTripsInRun)) {
      Matrix run = filled<T>(tile_, 0);
      for (const Int& piece : range(start, minimum(start + kTripsInRun, end))) run += pieces(piece);
      total.add(anytile::sum(run, 1, keepdims));
      total.end_run();
    }
    return total.total();
  }
  Matrix mean(const Pieces& pieces) const { return sum(pieces) / length(); }
  Matrix max(const Pieces& pieces, const Maths& options = {}) const {
    const auto larger = [&](const Matrix& a, const Matrix& b) { return maximum(a, b, options); };
    return anytile::max(fold(pieces, kLowest<T>, larger), 1, keepdims, options);
  }
  Matrix min(const Pieces& pieces, const Maths& options = {}) const {
    const auto smaller = [&](const Matrix& a, const Matrix& b) { return minimum(a, b, options); };
    return anytile::min(fold(pieces, kHighest<T>, smaller), 1, keepdims, options);
  }

 private:
  /// This tile block's first piece, and the one after its last.
  std::pair<Int, Int> own_pieces() const {
    const Int count = ceil_div(length_, tile_.columns), share = ceil_div(count, num_blocks(2));
    return {block_id(2) * share, minimum((block_id(2) + 1) * share, count)};
  }

  Matrix fold(const Pieces& pieces, T identity,
              const std::function<Matrix(const Matrix&, const Matrix&)>& combine) const {
    if (is_whole_) return pieces(0);
    Matrix total = filled(tile_, identity);
    each([&](const Int& piece) { total = combine(total, pieces(piece)); });
    return total;
  }

  Tiling tile_;
  bool is_whole_;
  Int length_;
};

}  // namespace anytile::ops
