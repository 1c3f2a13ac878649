// Arrays inside a kernel, and the ways to read and write them. A tile block's accesses take effect in program
// order.
#pragma once

#include "anytile/tile.h"

namespace anytile {

/// An array argument, as a kernel sees it. Its extents and strides are of type I, int32_t or int64_t.
template <typename T, size_t Rank, typename I = int32_t>
class Array {
 public:
  using value_type = std::remove_const_t<T>;
  static constexpr size_t rank = Rank;

  static_assert(
      Element<value_type> && !std::same_as<value_type, float4_e2m1fn>,
      "anytile: an array holds bool, integers, float, double, or anytile's own floats of 8 bits or more");
  static_assert(std::same_as<I, int32_t> || std::same_as<I, int64_t>,
                "anytile: an array is indexed by int32_t or int64_t");

  // There is no move, so that an assignment in a loop assigns to each of the array's variables.
  Array(const Array&) = default;
  Array& operator=(const Array&) = default;

  Scalar<I> shape(int axis, detail::Here here = detail::Here()) const {
    detail::at(here);
    return Scalar<I>(detail::dimension(values(), axis, false));
  }

  /// In elements.
  Scalar<I> stride(int axis, detail::Here here = detail::Here()) const {
    detail::at(here);
    return Scalar<I>(detail::dimension(values(), axis, true));
  }

  /// The part from `start` up to `stop` along an axis, both of which must be within the array.
  Array slice(int axis, const Scalar<I>& start, const Scalar<I>& stop,
              detail::Here here = detail::Here()) const {
    detail::at(here);
    return Array(detail::slice(values(), axis, start.value(), stop.value()));
  }

  /// The memory from the first element to the last, gaps included, to be indexed by offset.
  Array<T, 1, int64_t> memory(detail::Here here = detail::Here()) const {
    detail::at(here);
    return Array<T, 1, int64_t>(detail::memory_of(values()));
  }

  explicit Array(const detail::Values& values) : variables_(values.begin(), values.end()) {}
  detail::Values values() const { return detail::values_of(variables_); }

 private:
  std::vector<detail::Variable> variables_;
};

/// An argument that is any number of arrays of one type, such as `List<Array<float, 2>>`.
template <typename ArrayType>
class List {
 public:
  Scalar<int32_t> size() const { return Scalar<int32_t>(detail::parameter(parameter_)[1]); }
  ArrayType operator[](const Scalar<int32_t>& index) const {
    return ArrayType(detail::array_in_list(parameter_, index.value()));
  }

  explicit List(size_t parameter) : parameter_(parameter) {}
  List(const List&) = default;
  List& operator=(const List&) = delete;

 private:
  size_t parameter_;
};

namespace detail {

template <typename T, Operand X>
Value stored_in(X x) {
  static_assert(!std::is_const_v<T>, "anytile: this array is const");
  return widened<std::remove_const_t<T>>(x);
}

template <typename T, size_t Rank, Operand X>
Value tile_stored_in(X x) {
  static_assert(Traits<X>::rank == Rank || Traits<X>::rank == 0,
                "anytile: store takes a tile with as many axes as the array, or a scalar");
  return stored_in<T>(x);
}

template <typename T, Update U>
constexpr Update checked_update() {
  constexpr bool is_bitwise = U == Update::And || U == Update::Or || U == Update::Xor;
  static_assert(
      has_arithmetic(dtype_of<T>) && (sizeof(T) >= 4 || (is_float(dtype_of<T>) && U == Update::Add)),
      "anytile: atomics need elements of 32 or 64 bits; 16-bit floats can be added");
  static_assert(!is_float(dtype_of<T>) || (!is_bitwise && U != Update::Max && U != Update::Min),
                "anytile: this atomic needs integers");
  return U;
}

/// The indices of a gather: one operand, or a tuple of them.
template <typename X>
struct Indices : Indices<std::tuple<X>> {};

template <typename... X>
struct Indices<std::tuple<X...>> {
  static constexpr size_t rank = highest_rank<X...>();

  template <size_t ArrayRank>
  static Values values(const std::tuple<X...>& indices) {
    static_assert(sizeof...(X) == ArrayRank,
                  "anytile: give one index for each axis, as std::tuple{rows, columns}");
    return std::apply([](X... x) { return Values{index_value(x)...}; }, indices);
  }
};

}  // namespace detail

// Tiles of an array. It is cut into tiles of one shape, and `index` counts those, not elements. The part of a
// tile beyond the array's edge is padded when loaded, and left out when stored.

template <typename T, size_t Rank, typename I>
Tile<std::remove_const_t<T>, Rank> load(const Array<T, Rank, I>& array,
                                        const std::type_identity_t<Index<Rank>>& index,
                                        const std::type_identity_t<Shape<Rank>>& shape,
                                        const Access& options = {}, detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<std::remove_const_t<T>, Rank>(
      detail::load({array.values(), index.values(), options}, detail::extents_of(shape)));
}

/// One element.
template <typename T, size_t Rank, typename I>
Scalar<std::remove_const_t<T>> load_scalar(const Array<T, Rank, I>& array,
                                           const std::type_identity_t<Index<Rank>>& index,
                                           const Access& options = {}, detail::Here here = detail::Here()) {
  detail::at(here);
  const detail::Value tile =
      detail::load({array.values(), index.values(), options}, detail::Extents(Rank, 1));
  return Scalar<std::remove_const_t<T>>(detail::reshape(tile, {}));
}

/// A scalar is stored as a tile of one element.
template <typename T, size_t Rank, typename I, detail::Operand X>
void store(const Array<T, Rank, I>& array, const std::type_identity_t<Index<Rank>>& index, X tile,
           const Access& options = {}, detail::Here here = detail::Here()) {
  detail::at(here);
  detail::store({array.values(), index.values(), options}, detail::tile_stored_in<T, Rank>(tile), {});
}

/// How many tiles of this shape there are along one of their axes.
template <typename T, size_t Rank, typename I>
Scalar<I> num_tiles(const Array<T, Rank, I>& array, int axis, const std::type_identity_t<Shape<Rank>>& shape,
                    const Access& options = {}, detail::Here here = detail::Here()) {
  detail::at(here);
  return Scalar<I>(detail::count_tiles(array.values(), axis, detail::extents_of(shape), options));
}

/// As `store`, but each element is combined with the array's, atomically and with relaxed order.
#define ANYTILE_ATOMIC_STORE(name, kind)                                                            \
  template <typename T, size_t Rank, typename I, detail::Operand X>                                 \
  void name(const Array<T, Rank, I>& array, const std::type_identity_t<Index<Rank>>& index, X tile, \
            const Access& options = {}, detail::Here here = detail::Here()) {                       \
    detail::at(here);                                                                               \
    detail::store({array.values(), index.values(), options}, detail::tile_stored_in<T, Rank>(tile), \
                  detail::checked_update<T, detail::Update::kind>());                               \
  }

ANYTILE_ATOMIC_STORE(atomic_store_add, Add)
ANYTILE_ATOMIC_STORE(atomic_store_max, Max)
ANYTILE_ATOMIC_STORE(atomic_store_min, Min)
ANYTILE_ATOMIC_STORE(atomic_store_and, And)
ANYTILE_ATOMIC_STORE(atomic_store_or, Or)
ANYTILE_ATOMIC_STORE(atomic_store_xor, Xor)
#undef ANYTILE_ATOMIC_STORE

// Slices at scattered positions. `at` is a tuple with a row of positions for one axis, and for each other
// axis the element at which the tile starts.

template <typename T, size_t Rank, typename I, typename At>
Tile<std::remove_const_t<T>, Rank> gather_slices(const Array<T, Rank, I>& array, At at,
                                                 const std::type_identity_t<Shape<Rank>>& shape,
                                                 const Access& options = {},
                                                 detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<std::remove_const_t<T>, Rank>(
      detail::load({array.values(), detail::Indices<At>::template values<Rank>(at), options, true},
                   detail::extents_of(shape)));
}

template <typename T, size_t Rank, typename I, typename At, detail::Operand X>
void scatter_slices(const Array<T, Rank, I>& array, At at, X tile, const Access& options = {},
                    detail::Here here = detail::Here()) {
  detail::at(here);
  detail::store({array.values(), detail::Indices<At>::template values<Rank>(at), options, true},
                detail::tile_stored_in<T, Rank>(tile), {});
}

// Single elements. `at` is a tile of indices, or for more axes a tuple of them, which broadcast together. An
// index outside the array, a negative one too, is masked.

namespace detail {

/// An operand of any type, or none, in a struct of options.
struct Option {
  std::optional<Variable> variable;
  Number number;

  Option() = default;
  template <Element T>
  Option(T value) : number(value) {}
  template <typename T, size_t Rank>
  Option(const Tile<T, Rank>& tile) : variable(tile.value()) {}
};

template <size_t Rank, typename At>
Elements elements(const Values& array, At at, bool check_bounds, const Option& mask = true) {
  const bool masks_nothing = !mask.variable && mask.number.real != 0;
  return {
      array, Indices<At>::template values<Rank>(at),
      masks_nothing ? std::nullopt : std::optional<Value>(mask.variable ? *mask.variable : value_of(false)),
      check_bounds};
}

}  // namespace detail

struct Gather {
  detail::Option mask = true;  ///< Bools. Only the elements where it is true are accessed.
  detail::Option padding = 0;  ///< What a gather gives for the others: a number or a tile.
  bool check_bounds = true;    ///< False promises that no unmasked index is outside the array.
  int latency = 0;             ///< As for `Access`.
};

template <typename T, size_t Rank, typename I, typename At>
auto gather(const Array<T, Rank, I>& array, At at, const Gather& options = {},
            detail::Here here = detail::Here()) {
  constexpr detail::DType type = detail::dtype_of<std::remove_const_t<T>>;
  detail::at(here);
  const detail::Value padding = options.padding.variable
                                    ? detail::convert(*options.padding.variable, type)
                                    : detail::constant(type, {&options.padding.number, 1});
  return Tile<std::remove_const_t<T>, detail::Indices<At>::rank>(
      detail::gather(detail::elements<Rank>(array.values(), at, options.check_bounds, options.mask), padding,
                     options.latency));
}

template <typename T, size_t Rank, typename I, typename At, detail::Operand X>
void scatter(const Array<T, Rank, I>& array, At at, X tile, const Gather& options = {},
             detail::Here here = detail::Here()) {
  static_assert(detail::Traits<X>::rank <= detail::Indices<At>::rank,
                "anytile: this tile has more axes than its indices");
  detail::at(here);
  detail::scatter(detail::elements<Rank>(array.values(), at, options.check_bounds, options.mask),
                  detail::stored_in<T>(tile), options.latency);
}

/// Updates each element atomically, and returns what it held.
#define ANYTILE_ATOMIC(name, kind)                                                                   \
  template <typename T, size_t Rank, typename I, typename At, detail::Operand X>                     \
  auto name(const Array<T, Rank, I>& array, At at, X operand, const Atomic& options = {},            \
            detail::Here here = detail::Here()) {                                                    \
    detail::at(here);                                                                                \
    return Tile<T, detail::Indices<At>::rank>(detail::update(                                        \
        detail::elements<Rank>(array.values(), at, options.check_bounds),                            \
        detail::checked_update<T, detail::Update::kind>(), detail::stored_in<T>(operand), options)); \
  }

ANYTILE_ATOMIC(atomic_add, Add)
ANYTILE_ATOMIC(atomic_max, Max)
ANYTILE_ATOMIC(atomic_min, Min)
ANYTILE_ATOMIC(atomic_and, And)
ANYTILE_ATOMIC(atomic_or, Or)
ANYTILE_ATOMIC(atomic_xor, Xor)
ANYTILE_ATOMIC(atomic_xchg, Exchange)
#undef ANYTILE_ATOMIC

/// Stores `desired` where an element has the bits of `expected`, and returns what it held.
template <typename T, size_t Rank, typename I, typename At, detail::Operand X, detail::Operand Y>
auto atomic_cas(const Array<T, Rank, I>& array, At at, X expected, Y desired, const Atomic& options = {},
                detail::Here here = detail::Here()) {
  detail::checked_update<T, detail::Update::Exchange>();
  detail::at(here);
  return Tile<T, detail::Indices<At>::rank>(
      detail::compare_and_swap(detail::elements<Rank>(array.values(), at, options.check_bounds),
                               detail::stored_in<T>(expected), detail::stored_in<T>(desired), options));
}

}  // namespace anytile
