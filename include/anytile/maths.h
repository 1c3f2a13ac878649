// Functions that work element by element, and broadcast as operators do. At least one operand is a tile.
#pragma once

#include "anytile/tile.h"

namespace anytile {

#define ANYTILE_UNARY(name, function)                                                                \
  template <typename T, size_t Rank>                                                                 \
  auto name(const Tile<T, Rank>& x, const Maths& options = {}, detail::Here here = detail::Here()) { \
    return detail::elementwise<detail::Function::function>(here, options, x);                        \
  }
#define ANYTILE_BINARY(name, function)                                                 \
  template <typename X, typename Y>                                                    \
  requires detail::AnyTile<X, Y>                                                       \
  auto name(X x, Y y, const Maths& options = {}, detail::Here here = detail::Here()) { \
    return detail::elementwise<detail::Function::function>(here, options, x, y);       \
  }

// The operators, for when they need options.
ANYTILE_BINARY(add, Add)
ANYTILE_BINARY(sub, Subtract)
ANYTILE_BINARY(mul, Multiply)
ANYTILE_BINARY(div, Divide)

// Python's // and %, which round down where C++'s / and % round to zero.
ANYTILE_BINARY(floor_div, FloorDivide)
ANYTILE_BINARY(mod, Modulo)
ANYTILE_BINARY(ceil_div, CeilDivide)

ANYTILE_BINARY(maximum, Maximum)
ANYTILE_BINARY(minimum, Minimum)
ANYTILE_UNARY(abs, Abs)

// These convert integers to float.
ANYTILE_BINARY(pow, Pow)
ANYTILE_BINARY(atan2, Atan2)
ANYTILE_UNARY(sqrt, Sqrt)
ANYTILE_UNARY(rsqrt, Rsqrt)
ANYTILE_UNARY(exp, Exp)
ANYTILE_UNARY(exp2, Exp2)
ANYTILE_UNARY(log, Log)
ANYTILE_UNARY(log2, Log2)
ANYTILE_UNARY(sin, Sin)
ANYTILE_UNARY(cos, Cos)
ANYTILE_UNARY(tan, Tan)
ANYTILE_UNARY(sinh, Sinh)
ANYTILE_UNARY(cosh, Cosh)
ANYTILE_UNARY(tanh, Tanh)
ANYTILE_UNARY(erf, Erf)
ANYTILE_UNARY(floor, Floor)
ANYTILE_UNARY(ceil, Ceil)

#undef ANYTILE_BINARY
#undef ANYTILE_UNARY

/// x * y + z, rounded once.
template <typename X, typename Y, typename Z>
requires detail::AnyTile<X, Y, Z>
auto fma(X x, Y y, Z z, const Maths& options = {}, detail::Here here = detail::Here()) {
  return detail::elementwise<detail::Function::Fma>(here, options, x, y, z);
}

template <typename T, size_t Rank>
Tile<bool, Rank> isnan(const Tile<T, Rank>& x, detail::Here here = detail::Here()) {
  return detail::plain<detail::Function::NotEqual>(here, x, x);
}

/// `condition ? x : y`, with both sides evaluated.
template <typename C, size_t Rank, detail::Operand X, detail::Operand Y>
auto where(const Tile<C, Rank>& condition, X x, Y y, detail::Here here = detail::Here()) {
  static_assert(std::same_as<C, bool>, "anytile: a condition must be a bool; compare with zero");
  constexpr detail::DType type = detail::checked_common_type<X, Y>();
  detail::at(here);
  return Tile<detail::TypeOf<type>, detail::highest_rank<Tile<C, Rank>, X, Y>()>(
      detail::select(condition.value(), detail::value_as(type, x), detail::value_as(type, y)));
}

/// Converts each element. `rounding` is for one float to another; a float becomes an integer by truncation.
template <Element To, typename T, size_t Rank>
Tile<To, Rank> astype(const Tile<T, Rank>& x, Rounding rounding = Rounding::NearestEven,
                      detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<To, Rank>(detail::convert(x.value(), detail::dtype_of<To>, rounding));
}

/// The same bits as another type.
template <Element To, typename T, size_t Rank>
Tile<To, Rank> bitcast(const Tile<T, Rank>& x, detail::Here here = detail::Here()) {
  static_assert(sizeof(To) == sizeof(T), "anytile: bitcast needs types of one size");
  detail::at(here);
  return Tile<To, Rank>(detail::bitcast(x.value(), detail::dtype_of<To>));
}

/// Returns `x`, with a promise that lets accesses at that index use wider vectors.
template <std::integral T>
Scalar<T> assume_divisible_by(const Scalar<T>& x, int64_t divisor, detail::Here here = detail::Here()) {
  detail::at(here);
  return Scalar<T>(detail::assume_divisible(x.value(), divisor));
}

}  // namespace anytile
