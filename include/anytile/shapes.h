// Making and rearranging tiles. A negative axis counts from the last.
#pragma once

#include "anytile/tile.h"

namespace anytile {

template <Element T, size_t Rank, detail::Operand X>
Tile<T, Rank> full(const detail::Extent (&shape)[Rank], X value, detail::Here here = detail::Here()) {
  static_assert(detail::Traits<X>::rank == 0, "anytile: full takes a scalar; use broadcast_to for a tile");
  detail::at(here);
  return Tile<T, Rank>(
      detail::broadcast(detail::value_as(detail::dtype_of<T>, value), detail::extents_of(shape)));
}

template <Element T, size_t Rank>
Tile<T, Rank> zeros(const detail::Extent (&shape)[Rank], detail::Here here = detail::Here()) {
  return full<T>(shape, 0, here);
}

template <Element T, size_t Rank>
Tile<T, Rank> ones(const detail::Extent (&shape)[Rank], detail::Here here = detail::Here()) {
  return full<T>(shape, 1, here);
}

/// 0, 1, 2 and so on.
template <Element T = int32_t>
Tile<T, 1> arange(detail::Extent length, detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<T, 1>(detail::iota(detail::dtype_of<T>, length.value));
}

/// A row of these numbers.
template <Element T>
Tile<T, 1> astile(const std::vector<T>& numbers, detail::Here here = detail::Here()) {
  detail::at(here);
  const std::vector<detail::Number> row(numbers.begin(), numbers.end());
  return Tile<T, 1>(detail::reshape(detail::constant(detail::dtype_of<T>, row), {-1}));
}

/// The same elements, in row-major order. One extent may be -1, for what the others leave.
template <typename T, size_t From, size_t Rank>
Tile<T, Rank> reshape(const Tile<T, From>& x, const detail::Extent (&shape)[Rank],
                      detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<T, Rank>(detail::reshape(x.value(), detail::extents_of(shape)));
}

/// The only element of a tile.
template <typename T, size_t Rank>
Scalar<T> item(const Tile<T, Rank>& x, detail::Here here = detail::Here()) {
  detail::at(here);
  return Scalar<T>(detail::reshape(x.value(), {}));
}

template <typename T, size_t From, size_t Rank>
Tile<T, Rank> broadcast_to(const Tile<T, From>& x, const detail::Extent (&shape)[Rank],
                           detail::Here here = detail::Here()) {
  static_assert(From <= Rank, "anytile: broadcasting cannot remove axes");
  detail::at(here);
  return Tile<T, Rank>(detail::broadcast(x.value(), detail::extents_of(shape)));
}

/// With a new axis of extent 1. `expand_dims(row, 1)` is a column.
template <typename T, size_t Rank>
Tile<T, Rank + 1> expand_dims(const Tile<T, Rank>& x, int axis, detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<T, Rank + 1>(detail::expand_dims(x.value(), axis));
}

/// Axis i of the result is axis order[i] of `x`.
template <typename T, size_t Rank>
Tile<T, Rank> permute(const Tile<T, Rank>& x, const std::type_identity_t<Shape<Rank>>& order,
                      detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<T, Rank>(detail::permute(x.value(), detail::extents_of(order)));
}

template <typename T, size_t Rank>
Tile<T, Rank> transpose(const Tile<T, Rank>& x, int axis0 = -2, int axis1 = -1,
                        detail::Here here = detail::Here()) {
  static_assert(Rank >= 2, "anytile: transpose needs at least two axes");
  detail::at(here);
  return Tile<T, Rank>(detail::transpose(x.value(), axis0, axis1));
}

/// Joins two tiles of one shape.
template <typename T, size_t Rank, typename Y>
Tile<T, Rank> cat(const Tile<T, Rank>& x, Y y, int axis, detail::Here here = detail::Here()) {
  static_assert(std::same_as<Y, Tile<T, Rank>>, "anytile: cat needs tiles of one element type and rank");
  detail::at(here);
  return Tile<T, Rank>(detail::concatenate(x.value(), y.value(), axis));
}

/// Cuts `x` into slices of `shape`, and gives the one with this index.
template <typename T, size_t Rank>
Tile<T, Rank> extract(const Tile<T, Rank>& x, const std::type_identity_t<Index<Rank>>& index,
                      const std::type_identity_t<Shape<Rank>>& shape, detail::Here here = detail::Here()) {
  detail::at(here);
  return Tile<T, Rank>(detail::extract(x.value(), index.values(), detail::extents_of(shape)));
}

/// `x`, with the slice that `extract` would give replaced.
template <typename T, size_t Rank, typename U, size_t SliceRank>
Tile<T, Rank> insert(const Tile<T, Rank>& x, const std::type_identity_t<Index<Rank>>& index,
                     const Tile<U, SliceRank>& slice, detail::Here here = detail::Here()) {
  static_assert(SliceRank == Rank, "anytile: a slice has as many axes as its tile");
  detail::at(here);
  return Tile<T, Rank>(detail::insert(x.value(), index.values(), detail::widened<T>(slice)));
}

/// The bytes of the elements, in row-major order. 4-bit floats pack the low half of a byte first.
template <typename T, size_t Rank>
Tile<uint8_t, 1> pack_to_bytes(const Tile<T, Rank>& x, detail::Here here = detail::Here()) {
  static_assert(!std::same_as<T, bool>,
                "anytile: bools cannot be packed; convert them with astype<uint8_t>(x)");
  detail::at(here);
  return Tile<uint8_t, 1>(detail::pack(x.value()));
}

template <Element T>
Tile<T, 1> unpack_from_bytes(const Tile<uint8_t, 1>& bytes, detail::Here here = detail::Here()) {
  static_assert(!std::same_as<T, bool>, "anytile: bools cannot be unpacked; compare the bytes with zero");
  detail::at(here);
  return Tile<T, 1>(detail::unpack(bytes.value(), detail::dtype_of<T>));
}

}  // namespace anytile
