// Reductions, scans and MMAs. They may combine elements in any grouping.
#pragma once

#include <utility>

#include "anytile/shapes.h"

namespace anytile {
namespace detail {

template <bool Keeps>
struct KeepDims {};

template <bool Reverses>
struct Reversed {};

template <size_t Rank, bool Keeps>
constexpr size_t reduced_rank() {
  static_assert(Rank > 0, "anytile: a scalar has no axis to reduce; maximum and minimum compare two values");
  return Keeps || Rank == 0 ? Rank : Rank - 1;
}

template <bool Keeps>
Along along(int axis, KeepDims<Keeps> /*keeps*/) {
  return {Keeps ? Along::Kind::ReduceKeepingAxis : Along::Kind::Reduce, axis};
}

template <bool Reverses>
Along along(int axis, Reversed<Reverses> /*reverses*/) {
  return {Reverses ? Along::Kind::ScanInReverse : Along::Kind::Scan, axis};
}

template <Function F, size_t ResultRank, typename T, size_t Rank>
auto fold(const Tile<T, Rank>& x, Along along, const Maths& options, Here here) {
  constexpr DType type = working_type<F, dtype_of<T>>();
  at(here);
  return Tile<TypeOf<type>, ResultRank>(combine(value_as(type, x), along, F, options));
}

/// Reduces one axis at a time, renumbering the remaining axes after each.
template <Function F, size_t Count, typename T, size_t Rank, bool Keeps>
auto fold_axes(const Tile<T, Rank>& x, const int* axes, KeepDims<Keeps> keeps, const Maths& options,
               Here here) {
  static_assert(Count <= Rank, "anytile: there are more axes to reduce than the tile has");
  auto rest = fold<F, reduced_rank<Rank, Keeps>()>(x, along(axes[0], keeps), options, here);
  if constexpr (Count == 1) {
    return rest;
  } else {
    const auto from_first = [](int axis) { return axis < 0 ? axis + static_cast<int>(Rank) : axis; };
    int others[Count - 1];
    for (size_t i = 1; i < Count; ++i) {
      const int axis = from_first(axes[i]), done = from_first(axes[0]);
      if (axis == done || axis < 0 || axis >= static_cast<int>(Rank)) refuse_axes();
      others[i - 1] = !Keeps && axis > done ? axis - 1 : axis;
    }
    return fold_axes<F, Count - 1>(rest, others, keeps, options, here);
  }
}

template <Function F, size_t ResultRank, typename T, size_t Rank>
auto find(const Tile<T, Rank>& x, Along along, const Maths& options, Here here) {
  at(here);
  return Tile<int32_t, ResultRank>(
      position_of(value_as(working_type<F, dtype_of<T>>(), x), along, F, options));
}

template <size_t ResultRank, typename... T, size_t... Rank, typename... N, typename Combine, size_t... I>
auto fold_with(const std::tuple<Tile<T, Rank>...>& tiles, Along along, const std::tuple<N...>& identities,
               const Combine& function, Here here, std::index_sequence<I...> /*members*/) {
  static_assert(sizeof...(N) == sizeof...(T) && (Element<N> && ...),
                "anytile: give one number as the identity of each tile");
  const Number numbers[]{std::get<I>(identities)...};
  at(here);
  const Values results = combine({std::get<I>(tiles).value()...}, along, numbers, [&](const Values& x) {
    const std::tuple combined = function(Scalar<T>(x[I])..., Scalar<T>(x[sizeof...(T) + I])...);
    static_assert(std::tuple_size_v<decltype(combined)> == sizeof...(T),
                  "anytile: the function must return a value for each tile");
    return Values{widened<T>(std::get<I>(combined))...};
  });
  return std::tuple{Tile<T, ResultRank>(results[I])...};
}

}  // namespace detail

/// Makes a reduction keep its axis, with extent 1, so that the result broadcasts against the operand.
inline constexpr detail::KeepDims<true> keepdims;
/// Makes a scan start from the last element.
inline constexpr detail::Reversed<true> reversed;

/// `name(x, axis)`, `name(x, axis, keepdims)`, or `name(x)` for all elements in row-major order.
#define ANYTILE_REDUCTION(name, kind, function)                                                              \
  template <typename T, size_t Rank, bool Keeps = false>                                                     \
  auto name(const Tile<T, Rank>& x, int axis, detail::KeepDims<Keeps> keeps = {}, const Maths& options = {}, \
            detail::Here here = detail::Here()) {                                                            \
    return detail::kind<detail::Function::function, detail::reduced_rank<Rank, Keeps>()>(                    \
        x, detail::along(axis, keeps), options, here);                                                       \
  }                                                                                                          \
  template <typename T, size_t Rank>                                                                         \
  auto name(const Tile<T, Rank>& x, detail::Here here = detail::Here()) {                                    \
    return name(reshape(x, {-1}, here), 0, {}, {}, here);                                                    \
  }

ANYTILE_REDUCTION(sum, fold, Add)
ANYTILE_REDUCTION(prod, fold, Multiply)
ANYTILE_REDUCTION(max, fold, Maximum)
ANYTILE_REDUCTION(min, fold, Minimum)
ANYTILE_REDUCTION(argmax, find, Maximum)
ANYTILE_REDUCTION(argmin, find, Minimum)
#undef ANYTILE_REDUCTION

/// `name(x, {axis, ...})`, with or without `keepdims`.
#define ANYTILE_REDUCTION(name, function)                                                        \
  template <typename T, size_t Rank, size_t Count, bool Keeps = false>                           \
  auto name(const Tile<T, Rank>& x, const int(&axes)[Count], detail::KeepDims<Keeps> keeps = {}, \
            const Maths& options = {}, detail::Here here = detail::Here()) {                     \
    return detail::fold_axes<detail::Function::function, Count>(x, axes, keeps, options, here);  \
  }

ANYTILE_REDUCTION(sum, Add)
ANYTILE_REDUCTION(prod, Multiply)
ANYTILE_REDUCTION(max, Maximum)
ANYTILE_REDUCTION(min, Minimum)
#undef ANYTILE_REDUCTION

template <typename T, size_t Rank, bool Reverses = false>
auto cumsum(const Tile<T, Rank>& x, int axis = 0, detail::Reversed<Reverses> reverses = {},
            const Maths& options = {}, detail::Here here = detail::Here()) {
  return detail::fold<detail::Function::Add, Rank>(x, detail::along(axis, reverses), options, here);
}

template <typename T, size_t Rank, bool Reverses = false>
auto cumprod(const Tile<T, Rank>& x, int axis = 0, detail::Reversed<Reverses> reverses = {},
             const Maths& options = {}, detail::Here here = detail::Here()) {
  return detail::fold<detail::Function::Multiply, Rank>(x, detail::along(axis, reverses), options, here);
}

/// Reduces several tiles of one shape together. `function` is associative, takes a scalar from each tile and
/// then another from each, and returns a tuple.
template <typename... T, size_t... Rank, typename Combine, typename... N, bool Keeps = false>
auto reduce(const std::tuple<Tile<T, Rank>...>& tiles, int axis, const Combine& function,
            const std::tuple<N...>& identities, detail::KeepDims<Keeps> keeps = {},
            detail::Here here = detail::Here()) {
  return detail::fold_with<detail::reduced_rank<detail::highest_rank<Tile<T, Rank>...>(), Keeps>()>(
      tiles, detail::along(axis, keeps), identities, function, here, std::index_sequence_for<T...>());
}

/// `function` is associative, and takes two scalars.
template <typename T, size_t Rank, typename Combine, Element N, bool Keeps = false>
auto reduce(const Tile<T, Rank>& x, int axis, const Combine& function, N identity,
            detail::KeepDims<Keeps> keeps = {}, detail::Here here = detail::Here()) {
  return std::get<0>(reduce(std::tuple{x}, axis, function, std::tuple{identity}, keeps, here));
}

/// As `reduce`, but gives the result up to and including each element.
template <typename... T, size_t... Rank, typename Combine, typename... N, bool Reverses = false>
auto scan(const std::tuple<Tile<T, Rank>...>& tiles, int axis, const Combine& function,
          const std::tuple<N...>& identities, detail::Reversed<Reverses> reverses = {},
          detail::Here here = detail::Here()) {
  return detail::fold_with<detail::highest_rank<Tile<T, Rank>...>()>(
      tiles, detail::along(axis, reverses), identities, function, here, std::index_sequence_for<T...>());
}

template <typename T, size_t Rank, typename Combine, Element N, bool Reverses = false>
auto scan(const Tile<T, Rank>& x, int axis, const Combine& function, N identity,
          detail::Reversed<Reverses> reverses = {}, detail::Here here = detail::Here()) {
  return std::get<0>(scan(std::tuple{x}, axis, function, std::tuple{identity}, reverses, here));
}

namespace detail {

/// The widest accumulator type for operands of this type, or Other if no MMA takes them.
constexpr DType accumulator_for(DType operand) {
  if (operand == DType::Int8 || operand == DType::UInt8) return DType::Int32;
  if (!is_float(operand) || operand > DType::Float8E5M2) return DType::Other;
  return operand == DType::Float64 ? operand : DType::Float32;
}

template <size_t X, size_t Y, size_t Accumulator>
constexpr void check_ranks_of_mma() {
  static_assert(X >= 2 && Y >= 2 && X <= Accumulator && Y <= Accumulator && Accumulator <= 3,
                "anytile: an MMA needs matrices, or batches of them with a batch of accumulators");
}

}  // namespace detail

/// `accumulator + x @ y`. Operands of 8 bits may differ in sign or format. `fast` lets 8-bit floats be
/// accumulated with fewer bits.
template <typename X, size_t XRank, typename Y, size_t YRank, typename T, size_t Rank>
Tile<T, Rank> mma(const Tile<X, XRank>& x, const Tile<Y, YRank>& y, const Tile<T, Rank>& accumulator,
                  bool fast = false, detail::Here here = detail::Here()) {
  using detail::DType;
  constexpr DType left = detail::dtype_of<X>, right = detail::dtype_of<Y>, sum = detail::dtype_of<T>;
  static_assert(left == right || (sizeof(X) == 1 && sizeof(Y) == 1 &&
                                  detail::accumulator_for(left) == detail::accumulator_for(right)),
                "anytile: the operands of mma must be of one element type; convert one with astype<T>(x)");
  static_assert(
      sum == detail::accumulator_for(left) ||
          (sum == DType::Float16 && (left == sum || (sizeof(X) == 1 && detail::is_float(left)))),
      "anytile: mma accumulates 8-bit integers in int32_t, doubles in double, and other floats in float");
  detail::check_ranks_of_mma<XRank, YRank, Rank>();
  detail::at(here);
  return Tile<T, Rank>(detail::multiply_add(x.value(), y.value(), accumulator.value(), {}, fast));
}

/// As `mma`, with each run of 16 or 32 elements along K of an operand multiplied by a scale.
template <typename X, typename S, size_t XRank, size_t YRank, size_t Rank>
Tile<float, Rank> mma_scaled(const Tile<X, XRank>& x, const Tile<S, XRank>& x_scale, const Tile<X, YRank>& y,
                             const Tile<S, YRank>& y_scale, const Tile<float, Rank>& accumulator,
                             detail::Here here = detail::Here()) {
  static_assert(sizeof(X) == 1 && sizeof(S) == 1 && detail::is_float(detail::dtype_of<X>) &&
                    detail::is_float(detail::dtype_of<S>),
                "anytile: mma_scaled needs operands and scales that are floats of 8 bits or fewer");
  detail::check_ranks_of_mma<XRank, YRank, Rank>();
  detail::at(here);
  return Tile<float, Rank>(detail::multiply_add(x.value(), y.value(), accumulator.value(),
                                                {x_scale.value(), y_scale.value()}, false));
}

/// NumPy's `x @ y`, in the operands' common type.
template <typename X, size_t XRank, typename Y, size_t YRank>
auto matmul(const Tile<X, XRank>& x, const Tile<Y, YRank>& y, detail::Here here = detail::Here()) {
  constexpr detail::DType type = detail::checked_common_type<Tile<X, XRank>, Tile<Y, YRank>>();
  static_assert(detail::accumulator_for(type) != detail::DType::Other,
                "anytile: matmul needs floats or 8-bit integers");
  static_assert(XRank >= 1 && XRank <= 3 && YRank >= 1 && YRank <= 3,
                "anytile: matmul needs tiles of one to three axes");
  constexpr size_t rank = (XRank == 3 || YRank == 3 ? 3 : 2) - (XRank == 1) - (YRank == 1);
  detail::at(here);
  return Tile<detail::TypeOf<type>, rank>(
      detail::multiply(detail::value_as(type, x), detail::value_as(type, y), detail::accumulator_for(type)));
}

}  // namespace anytile
