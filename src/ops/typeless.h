// Arrays whose element type is known only when a kernel is recorded, so that one C++ function serves them
// all.
#pragma once

#include <algorithm>
#include <bit>

#include "anytile/control.h"
#include "anytile/maths.h"
#include "anytile/reductions.h"
#include "ops/tensors.h"

namespace anytile::ops {

using detail::Here;
using Int = Scalar<int>;

/// Rows by columns.
struct Tiling {
  int rows, columns;
};

/// A matrix tile that is still in the element type of its array.
class Stored {
 public:
  explicit Stored(detail::Value value) : variable_(value) {}

  template <typename T>
  Tile<T, 2> as() const {
    return Tile<T, 2>(detail::convert(variable_, detail::dtype_of<T>));
  }
  Stored converted(DType type) const { return Stored(detail::convert(variable_, type)); }
  Stored transposed() const { return Stored(detail::transpose(variable_, 0, 1)); }
  detail::Value value() const { return variable_; }

 private:
  detail::Variable variable_;
};

template <typename T>
Tile<T, 2> mma(const Stored& x, const Stored& y, const Tile<T, 2>& accumulator, Here here = Here()) {
  detail::at(here);
  return Tile<T, 2>(detail::multiply_add(x.value(), y.value(), accumulator.value(), {}, false));
}

/// An array of any element type, which a kernel reads and writes as T. Its tiles lie along its last axes.
template <typename T, size_t Rank>
class ArrayAs {
 public:
  explicit ArrayAs(const detail::Values& values) : words_(values) {}

  DType type() const { return words_.values()[0].type; }
  template <typename U>
  ArrayAs<U, Rank> as() const {
    return ArrayAs<U, Rank>(words_.values());
  }
  Int shape(int axis) const { return words_.shape(axis); }
  ArrayAs part(int axis, const Int& start, const Int& count) const {
    return ArrayAs(words_.slice(axis, start, start + count).values());
  }

  /// Converts a tile to this array's element type.
  Stored convert(const Tile<T, 2>& tile) const { return Stored(detail::convert(tile.value(), type())); }

  Stored load_stored(const Index<Rank>& index, Tiling tile, Here here = Here()) const {
    return Stored(read(index, {tile.rows, tile.columns}, Padding::Zero, here));
  }
  Tile<T, 2> load(const Index<Rank>& index, Tiling tile, Padding padding = Padding::Zero,
                  Here here = Here()) const {
    return Stored(read(index, {tile.rows, tile.columns}, padding, here)).template as<T>();
  }
  Tile<T, 1> load_vector(const Index<Rank>& index, int length, Here here = Here()) const {
    return Tile<T, 1>(detail::convert(read(index, {length}, Padding::Zero, here), detail::dtype_of<T>));
  }

  /// Takes a `Tile` or a `Stored`.
  template <typename X>
  void store(const Index<Rank>& index, const X& tile, Here here = Here()) const {
    detail::at(here);
    const detail::Value value = detail::convert(tile.value(), type());
    detail::store({words_.values(), index.values(), {}},
                  detail::reshape(value, with_all_axes(detail::shape_of(value))), {});
  }

  /// Zero outside the array, and where `mask` is false.
  template <typename At>
  Stored gather_stored(const At& at, const detail::Option& mask = true, Here here = Here()) const {
    return Stored(fetch(at, mask, here));
  }
  template <typename At>
  auto gather(const At& at, const detail::Option& mask = true, Here here = Here()) const {
    return Tile<T, detail::Indices<At>::rank>(detail::convert(fetch(at, mask, here), detail::dtype_of<T>));
  }
  template <typename At, typename X>
  void scatter(const At& at, const X& tile, const detail::Option& mask = true, Here here = Here()) const {
    detail::at(here);
    detail::scatter(detail::elements<Rank>(words_.values(), at, true, mask),
                    detail::convert(tile.value(), type()), 0);
  }

 private:
  static Extents with_all_axes(Extents shape) {
    shape.insert(shape.begin(), Rank - shape.size(), 1);
    return shape;
  }

  detail::Value read(const Index<Rank>& index, const Extents& shape, Padding padding, Here here) const {
    detail::at(here);
    return detail::reshape(detail::load({words_.values(), index.values(), {padding}}, with_all_axes(shape)),
                           shape);
  }

  template <typename At>
  detail::Value fetch(const At& at, const detail::Option& mask, Here here) const {
    detail::at(here);
    return detail::gather(detail::elements<Rank>(words_.values(), at, true, mask),
                          detail::value_as(type(), 0), 0);
  }

  Array<T, Rank> words_;  ///< Only its extents and strides are used as they are.
};

template <typename T, size_t Rank>
using Optional = std::optional<ArrayAs<T, Rank>>;

template <typename T>
Tile<T, 2> as_row(const Tile<T, 1>& vector) {
  return expand_dims(vector, 0);
}

template <typename T>
Tile<T, 2> as_column(const Tile<T, 1>& vector) {
  return expand_dims(vector, 1);
}

template <typename T>
Tile<T, 2> filled(Tiling tile, T value) {
  return full<T>({tile.rows, tile.columns}, value);
}

/// Calls `use` with a float, or for arrays of doubles with a double.
template <typename Use>
void with_float_for(DType type, const Use& use) {
  type == DType::Float64 ? use(double{}) : use(float{});
}

/// As `with_float_for`, but with an int64_t for arrays of integers and bools.
template <typename Use>
void with_number_for(DType type, const Use& use) {
  is_float(type) ? with_float_for(type, use) : use(int64_t{});
}

/// The accumulator type for arrays of `type`.
constexpr DType working_type(DType type) {
  return !is_float(type) ? DType::Int64 : type == DType::Float64 ? type : DType::Float32;
}

/// The smallest power of two that covers `length`, clamped to [least, most].
constexpr int covering(int64_t length, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length, least, most))));
}

}  // namespace anytile::ops
