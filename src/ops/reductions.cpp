#include "ops/reductions.h"

#include "ops/rows.h"

namespace anytile::ops {
namespace {

enum class Fold : uint8_t { Sum, Mean, Max, Min, ArgMax, ArgMin };

template <typename T>
constexpr Maths kKeepingNan{.propagate_nan = std::floating_point<T>};

/// If a row is split among tile blocks, `out` has a column for each of them.
template <typename T>
void fold_kernel(const ArrayAs<T, 3>& x, const ArrayAs<T, 3>& out, const Scalar<T>& count, Fold fold,
                 RowTiling tiling) {
  const Rows<T> rows(x, tiling);
  const auto pieces = rows.read(x);
  const auto padded_with = [&](T padding) {
    return [&, padding](const Int& piece) { return where(rows.is_inside(piece), pieces(piece), padding); };
  };
  const auto total = fold == Fold::Max   ? rows.max(padded_with(kLowest<T>), kKeepingNan<T>)
                     : fold == Fold::Min ? rows.min(padded_with(kHighest<T>), kKeepingNan<T>)
                                         : rows.sum(pieces);
  out.store(rows.index(block_id(2)), fold == Fold::Mean ? total / count : total);
}

/// Finds the first extreme, or NaN. If `labels` is given, it reports the label in place of the column's
/// number.
template <typename T>
void find_kernel(const ArrayAs<T, 3>& x, const Optional<int, 3>& labels, const Optional<T, 3>& extremes,
                 const ArrayAs<int, 3>& places, bool largest, RowTiling tiling) {
  constexpr int kNowhere = kHighest<int>;
  const Rows<T> rows(x, tiling);
  const auto pieces = rows.read(x);
  auto best = filled(tiling.tile, largest ? kLowest<T> : kHighest<T>);
  auto place = filled(tiling.tile, kNowhere);
  rows.each([&](const Int& piece) {
    const auto next = pieces(piece);
    const auto is_better = (largest ? next > best : next < best) || (isnan(next) && !isnan(best));
    const auto wins = rows.is_inside(piece) && (is_better || place == kNowhere);
    best = where(wins, next, best);
    place = where(wins, labels ? labels->load(rows.index(piece), tiling.tile) : rows.columns(piece), place);
  });
  const auto extreme =
      largest ? max(best, 1, keepdims, kKeepingNan<T>) : min(best, 1, keepdims, kKeepingNan<T>);
  if (extremes) extremes->store(rows.index(block_id(2)), extreme);
  places.store(rows.index(block_id(2)),
               min(where(best == extreme || isnan(best), place, kNowhere), 1, keepdims));
}

/// If rows are split among tile blocks, `totals` has the sum of each block's part.
template <typename T>
void cumsum_kernel(const ArrayAs<T, 3>& x, const Optional<T, 3>& totals, const ArrayAs<T, 3>& out,
                   RowTiling tiling) {
  const Rows<T> rows(x, tiling);
  const auto pieces = rows.read(x);
  if (tiling.is_whole) return out.store(rows.index(0), cumsum(pieces(0), 1));
  LongSum<T> before({tiling.tile.rows, 1}, true);
  if (totals) {
    const Tiling tile{tiling.tile.rows, std::min(tiling.tile.columns, kMaxRowSplits)};
    for (const Int& piece : range(ceil_div(block_id(2), tile.columns))) {
      const auto is_earlier = piece * tile.columns + arange(tile.columns) < block_id(2);
      before.add(sum(where(is_earlier, totals->load(rows.index(piece), tile), 0), 1, keepdims));
      before.end_run();
    }
  }
  rows.each([&](const Int& piece) {
    const auto terms = pieces(piece);
    out.store(rows.index(piece), cumsum(terms, 1) + before.total());
    before.add(sum(terms, 1, keepdims));
    before.end_run();
  });
}

struct Pass {
  Tensor x, values;
  Tensor labels = {}, places = {};
};

/// Splits each row among as many tile blocks as the results have columns.
void launch_fold(const Call& call, const Pass& pass, Fold fold, int64_t count, RowTiling tiling) {
  const Grid grid = grid_of_rows(pass.x, tiling, (pass.values ? pass.values : pass.places).extent(2));
  const bool is_to_doubles = pass.values && pass.values.type == DType::Float64;
  with_number_for(is_to_doubles ? DType::Float64 : pass.x.type, [&]<typename T>(T) {
    if (fold >= Fold::ArgMax)
      call.launch("find", find_kernel<T>, grid, pass.x, pass.labels, pass.values, pass.places,
                  fold == Fold::ArgMax, tiling);
    else
      call.launch("reduce", fold_kernel<T>, grid, pass.x, pass.values, count, fold, tiling);
  });
}

void fold_rows(Call& call, const Tensor& whole, const Tensor& whole_out, Fold fold) {
  const bool finds = fold >= Fold::ArgMax;
  const auto launch = [&](const Tensor& x, const Tensor& out) {
    RowTiling tiling = tiling_of_rows(call, x, 0);
    Pass last{x, finds ? Tensor() : out, {}, out};
    if (const int64_t splits = splits_of_rows(call, x, tiling); splits > 1) {
      const Extents shape{x.extent(0), x.extent(1), splits};
      last.x = call.scratch(working_type(finds ? x.type : out.type), shape);
      if (finds) last.labels = call.scratch(DType::Int32, shape);
      launch_fold(call, {x, last.x, {}, last.labels}, fold == Fold::Mean ? Fold::Sum : fold, 1, tiling);
      tiling = tiling_of_rows(call, last.x, 0);
    }
    launch_fold(call, last, fold, x.extent(2), tiling);
  };
  in_parts(whole.rank - 1, 2, launch, whole, with_axis(whole_out, -1));
}

void reduce_along(const char* name, Fold fold, const On& stream, const Tensor& x, const Tensor& out,
                  std::optional<int> axis, bool keep) {
  Call call(name, stream, {{"x", x}, {"out", out, kOptional}});
  fold == Fold::Mean ? call.require_floats(x) : call.require_numbers(x);
  const int first = axis ? call.checked_axis(x, *axis) : 0, end = axis ? first + 1 : x.rank;
  call.require(fold <= Fold::Mean || (axis ? x.extent(first) : size_of(x)) > 0,
               "there are no elements to choose from");
  Extents shape = shape_of(x);
  shape.erase(shape.begin() + first, shape.begin() + end);
  if (keep) shape.insert(shape.begin() + first, end - first, 1);
  // Floats may be reduced into another float type, such as a wider one that keeps the sum's digits.
  const bool counts = fold >= Fold::ArgMax || (fold == Fold::Sum && !is_float(x.type));
  if (!counts && is_float(x.type)) call.require_floats(out);
  Tensor result = call.output(out,
                              counts                    ? DType::Int64
                              : out && is_float(x.type) ? out.type
                                                        : x.type,
                              shape);
  for (int dropped = first; keep && dropped < end; ++dropped) result = at_index(result, first);
  fold_rows(call, moved(call.flattened(call.apart(x, {result}), first, end), first, -1), result, fold);
}

}  // namespace

void sum_rows(Call& call, const Tensor& x, const Tensor& out) { fold_rows(call, x, out, Fold::Sum); }

#define ANYTILE_REDUCTION(name, kind)                                                                   \
  void name(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis, bool keep) { \
    reduce_along(#name, Fold::kind, stream, x, out, axis, keep);                                        \
  }

ANYTILE_REDUCTION(sum, Sum)
ANYTILE_REDUCTION(mean, Mean)
ANYTILE_REDUCTION(max, Max)
ANYTILE_REDUCTION(min, Min)
ANYTILE_REDUCTION(argmax, ArgMax)
ANYTILE_REDUCTION(argmin, ArgMin)
#undef ANYTILE_REDUCTION

void cumsum(const On& stream, const Tensor& x, const Tensor& out, int axis) {
  Call call("cumsum", stream, {{"x", x}, {"out", out, kOptional}});
  call.require_numbers(x);
  axis = call.checked_axis(x, axis);
  const Tensor result = call.output(out, is_float(x.type) ? x.type : DType::Int64, shape_of(x));
  // A GPU scans a tile as a tree. The other backends scan it serially, and in f32 would accumulate every
  // step's error.
  const DType working =
      x.type == DType::Float32 && !call.hardware().is_gpu() ? DType::Float64 : working_type(x.type);
  const auto launch = [&](const Tensor& terms, const Tensor& sums) {
    const RowTiling tiling = tiling_of_rows(call, terms, terms.extent(1) > 1 ? 1 : 0);
    const int64_t splits = splits_of_rows(call, terms, tiling);
    Tensor totals;
    if (splits > 1) {
      totals = call.scratch(working, {terms.extent(0), terms.extent(1), splits});
      launch_fold(call, {terms, totals}, Fold::Sum, 1, tiling);
    }
    with_number_for(working, [&]<typename T>(T) {
      call.launch("cumsum", cumsum_kernel<T>, grid_of_rows(terms, tiling, splits), terms, totals, sums,
                  tiling);
    });
  };
  in_parts(x.rank - 1, 2, launch, moved(call.apart_or_same(x, result), axis, -1), moved(result, axis, -1));
}

}  // namespace anytile::ops
