// Tiles, and their operators.
#pragma once

#include "anytile/detail/operands.h"

namespace anytile {

/// A multidimensional array of numbers inside a kernel. The compiler knows its element type and rank; its
/// extents, which are powers of two, are known when the kernel is recorded.
///
/// Operators work element by element and broadcast as in NumPy. They mean what they do in C++, except that
/// integers wrap, narrow ones stay narrow, and `&&` and `||` evaluate both sides.
///
/// A tile is a variable: a loop or branch may assign to one that was declared outside it.
template <typename T, size_t Rank>
class Tile {
  static_assert(Element<T>, "anytile: a tile holds bool, integers, float, double or anytile's own floats");
  using Here = detail::Here;
  using Located = detail::Located<const Tile>;
  using Function = detail::Function;

 public:
  using value_type = T;
  static constexpr size_t rank = Rank;

  /// A scalar starts from a number, or from a scalar of a narrower type.
  template <detail::Operand X>
  requires(Rank == 0 && detail::Traits<X>::rank == 0) Tile(X x, Here here = Here())
      : variable_((detail::at(here), detail::widened<T>(x))) {}

  /// Assigns a number, or a tile of a narrower type or lower rank, broadcast to this tile's shape.
  template <detail::Operand X>
  Tile& operator=(X x) {
    static_assert(detail::Traits<X>::rank <= Rank,
                  "anytile: this tile has more axes than the variable it is assigned to");
    variable_ = detail::Variable(detail::broadcast(detail::widened<T>(x), detail::shape_of(value())));
    return *this;
  }

  int64_t shape(int axis, Here here = Here()) const {
    detail::at(here);
    return detail::extent_of(value(), axis);
  }

  explicit operator bool() const {
    static_assert(detail::kNever<T>,
                  "anytile: C++ cannot branch on a tile, whose value exists only when the kernel runs; use "
                  "if_, while_ or where");
    return false;
  }

  // Numbers are taken by value, so that a lambda need not capture constants. There are three overloads, so
  // that the reversed candidates of == are never ambiguous.
#define ANYTILE_MIXED(symbol, kind, function)                    \
  template <detail::Below<Tile> Y>                               \
  friend auto operator symbol(Located x, Y y) {                  \
    return detail::kind<Function::function>(x.here, x.value, y); \
  }                                                              \
  template <detail::Below<Tile> X>                               \
  friend auto operator symbol(X x, Located y) {                  \
    return detail::kind<Function::function>(y.here, x, y.value); \
  }
#define ANYTILE_BINARY(symbol, function)                                \
  ANYTILE_MIXED(symbol, plain, function)                                \
  friend auto operator symbol(Located x, Located y) {                   \
    return detail::plain<Function::function>(x.here, x.value, y.value); \
  }
#define ANYTILE_ARITHMETIC(symbol, function)                                \
  ANYTILE_BINARY(symbol, function)                                          \
  template <detail::Operand Y>                                              \
  friend Tile& operator symbol##=(detail::Located<Tile> x, Y y) {           \
    return x.value = detail::plain<Function::function>(x.here, x.value, y); \
  }

  ANYTILE_ARITHMETIC(+, Add)
  ANYTILE_ARITHMETIC(-, Subtract)
  ANYTILE_ARITHMETIC(*, Multiply)
  ANYTILE_ARITHMETIC(/, Divide)
  ANYTILE_ARITHMETIC(%, Remainder)
  ANYTILE_ARITHMETIC(&, And)
  ANYTILE_ARITHMETIC(|, Or)
  ANYTILE_ARITHMETIC(^, Xor)
  ANYTILE_ARITHMETIC(<<, ShiftLeft)
  ANYTILE_ARITHMETIC(>>, ShiftRight)
  ANYTILE_BINARY(==, Equal)
  ANYTILE_BINARY(!=, NotEqual)
  ANYTILE_BINARY(<, Less)
  ANYTILE_BINARY(<=, LessEqual)
  ANYTILE_BINARY(>, Greater)
  ANYTILE_BINARY(>=, GreaterEqual)
  ANYTILE_MIXED(&&, logical, And)
  ANYTILE_MIXED(||, logical, Or)
#undef ANYTILE_ARITHMETIC
#undef ANYTILE_BINARY
#undef ANYTILE_MIXED

  friend auto operator-(Located x) { return detail::plain<Function::Negate>(x.here, x.value); }
  friend auto operator~(Located x) { return detail::plain<Function::Not>(x.here, x.value); }
  // These take one operand without a conversion, so that overload resolution prefers them to the built-in
  // operators.
  friend auto operator&&(const Tile& x, Located y) {
    return detail::logical<Function::And>(y.here, x, y.value);
  }
  friend auto operator||(const Tile& x, Located y) {
    return detail::logical<Function::Or>(y.here, x, y.value);
  }
  friend auto operator!(const Tile& x) { return detail::logical<Function::Not>(detail::last_place(), x); }

  explicit Tile(detail::Value value) : variable_(value) {}
  detail::Value value() const { return variable_; }

 private:
  detail::Variable variable_;
};

/// One number inside a kernel. As a parameter, it is given at each launch.
template <typename T>
using Scalar = Tile<T, 0>;

/// An integer for each axis, written in braces: `{block_id(0), 0}`.
template <size_t Rank>
class Index {
 public:
  template <detail::Operand... X>
  Index(X... x) : variables_{detail::Variable(detail::index_value(x))...} {
    static_assert(sizeof...(X) == Rank, "anytile: give one index for each axis");
    static_assert(detail::highest_rank<X...>() == 0,
                  "anytile: these indices must be scalars; gather and scatter take tiles");
  }

  detail::Values values() const { return detail::values_of(variables_); }

 private:
  std::vector<detail::Variable> variables_;
};

}  // namespace anytile
