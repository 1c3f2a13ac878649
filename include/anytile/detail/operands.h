// The types of a kernel's expressions. Numbers of the host take the type of the tile that they meet.
#pragma once

#include <initializer_list>

#include "anytile/detail/recording.h"

namespace anytile {

template <typename T, size_t Rank>
class Tile;

namespace detail {

template <typename X>
struct Traits {
  static constexpr DType type = dtype_of<X>;
  static constexpr size_t rank = 0;
  static constexpr bool is_tile = false;
  static constexpr size_t precedence = 0;
};

template <typename T, size_t Rank>
struct Traits<Tile<T, Rank>> {
  static constexpr DType type = dtype_of<T>;
  static constexpr size_t rank = Rank;
  static constexpr bool is_tile = true;
  /// Orders the tile types, so that of any two only one defines the operators between them.
  static constexpr size_t precedence =
      64 * (Rank + 1) + 2 * static_cast<size_t>(type) + std::same_as<T, TypeOf<type>>;
};

template <typename X>
concept Operand = Traits<X>::type != DType::Other;
template <typename X, typename Y>
concept Below = Operand<X> &&(Traits<X>::precedence < Traits<Y>::precedence);
/// Keeps anytile's functions out of overload resolution for host numbers, where std::exp and the like belong.
template <typename... X>
concept AnyTile = (Operand<X> && ...) && (Traits<X>::is_tile || ...);

template <typename... X>
constexpr size_t highest_rank() {
  size_t rank = 0;
  ((rank = Traits<X>::rank > rank ? Traits<X>::rank : rank), ...);
  return rank;
}

constexpr int category(DType type) { return is_float(type) ? 2 : is_integer(type) ? 1 : 0; }

/// The type that holds both, or Other.
constexpr DType promote(DType a, DType b) {
  if (a > b) return promote(b, a);
  if (a == b) return a;
  if (!has_arithmetic(b)) return DType::Other;
  const bool mixes_signs = is_signed(a) && is_integer(b) && !is_signed(b);
  return mixes_signs || (a == DType::Float16 && b == DType::BFloat16) ? DType::Other : b;
}

template <typename... X>
constexpr DType common_type() {
  DType type = DType::Bool;
  bool is_first = true;
  for (const DType next : {(Traits<X>::is_tile ? Traits<X>::type : DType::Other)...}) {
    if (next == DType::Other) continue;
    type = is_first ? next : promote(type, next);
    is_first = false;
  }
  for (const DType number : {(Traits<X>::is_tile ? DType::Bool : Traits<X>::type)...})
    if (category(number) > category(type)) type = is_float(number) ? DType::Float32 : number;
  return type;
}

template <typename... X>
constexpr DType checked_common_type() {
  constexpr DType type = common_type<X...>();
  static_assert(type != DType::Other,
                "anytile: these element types do not mix; convert one with astype<T>(x)");
  return type == DType::Other ? DType::Float32 : type;
}

template <Operand X>
Value value_as(DType type, const X& x) {
  if constexpr (Traits<X>::is_tile) {
    return convert(x.value(), type);
  } else {
    const Number number(x);
    return constant(type, {&number, 1});
  }
}

template <Operand X>
Value value_of(const X& x) {
  return value_as(Traits<X>::type, x);
}

/// Converts `x` for storing in a variable or an array of T, which must be wide enough.
template <typename T, Operand X>
Value widened(const X& x) {
  static_assert(
      common_type<Tile<T, 0>, X>() == dtype_of<T>,
      "anytile: this value does not fit the element type that receives it; convert it with astype<T>(x)");
  return value_as(dtype_of<T>, x);
}

/// The type in which a function works on operands of this common type.
template <Function F, DType Type>
constexpr DType working_type() {
  static_assert(has_arithmetic(Type),
                "anytile: this element type has no arithmetic; convert it with astype<float>(x)");
  static_assert(F < Function::And || F >= Function::Fma || !is_float(Type),
                "anytile: this operation needs integers");
  if (F >= Function::Fma) return is_float(Type) ? Type : DType::Float32;
  const bool takes_bools = F < Function::Add || (F >= Function::And && F <= Function::Not) ||
                           F == Function::Maximum || F == Function::Minimum;
  return Type == DType::Bool && !takes_bools ? DType::Int32 : Type;
}

template <Function F, Operand... X>
auto elementwise(Here here, const Maths& options, const X&... x) {
  constexpr DType type = working_type<F, checked_common_type<X...>()>();
  constexpr DType result = F < Function::Add ? DType::Bool : type;
  at(here);
  return Tile<TypeOf<result>, highest_rank<X...>()>(apply(F, {value_as(type, x)...}, options));
}

template <Function F, Operand... X>
auto plain(Here here, const X&... x) {
  return elementwise<F>(here, {}, x...);
}

template <Function F, Operand... X>
auto logical(Here here, const X&... x) {
  static_assert(((Traits<X>::type == DType::Bool) && ...),
                "anytile: &&, || and ! need bools; compare with zero");
  return plain<F>(here, x...);
}

template <Operand X>
Value index_value(const X& x) {
  static_assert(is_integer(Traits<X>::type), "anytile: an index must be an integer");
  if constexpr (Traits<X>::is_tile)
    return x.value();
  else
    return value_as(static_cast<int64_t>(x) == static_cast<int32_t>(x) ? DType::Int32 : DType::Int64, x);
}

template <typename Range>
Values values_of(const Range& variables) {
  return Values(variables.begin(), variables.end());
}

template <size_t N>
Extents extents_of(const Extent (&shape)[N]) {
  Extents extents;
  for (const Extent extent : shape) extents.push_back(extent.value);
  return extents;
}

template <size_t N>
Extents extents_of(const Shape<N>& shape) {
  return Extents(shape.begin(), shape.end());
}

}  // namespace detail
}  // namespace anytile
