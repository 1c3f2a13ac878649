#pragma once

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "ir/layout.h"
#include "ir/scalar.h"

namespace anytile::ir {

using Shape = std::vector<int64_t>;

/// An extent or stride of a view that is known only at run time.
constexpr int64_t kDynamic = std::numeric_limits<int64_t>::min();

constexpr size_t kMaxRank = 16;
constexpr int64_t kMaxTileElements = int64_t{1} << 24;

/// What a tile holds: a scalar, or a pointer to one.
struct Element {
  Scalar scalar = Scalar::I32;
  bool is_pointer = false;

  int bytes() const { return is_pointer ? 8 : byte_size(scalar); }
  bool is_integer() const { return !is_pointer && !ir::is_float(scalar); }
  bool is_float() const { return !is_pointer && ir::is_float(scalar); }
  auto operator<=>(const Element&) const = default;
};

/// What a load gives for the part of a tile that lies outside its view.
enum class Padding : uint8_t { Zero, NegativeZero, NaN, Infinity, NegativeInfinity };
constexpr std::array<std::string_view, 5> kPaddingNames{"zero", "neg_zero", "nan", "pos_inf", "neg_inf"};

struct Type {
  enum class Kind : uint8_t {
    Tile,
    Token,
    TensorView,
    PartitionView,
    // Only a GPU's IRs have the rest.
    Shared,     ///< A tile in shared memory.
    Registers,  ///< An array that is private to each thread.
    Buffer,     ///< Bytes of shared memory.
    Pipeline,
    TensorMap,
  };

  Kind kind = Kind::Tile;
  Element element = {};
  Shape shape = {};    ///< Of a tile, or of the tiles of a partition view. Powers of two.
  Shape extents = {};  ///< Of a view's tensor.
  Shape strides = {};  ///< Of a view's tensor, in elements.
  Shape order = {};    ///< Tile axis i of a partition view runs along tensor axis order[i].
  std::optional<Padding> padding = {};
  Shape steps = {};  ///< The elements from one index to the next along each axis, if not the tile's extents.
  std::optional<size_t> sparse_axis = {};  ///< Indexed by a tile, with a position for each of its elements.
  std::optional<Layout> layout = {};       ///< Of a tile in a GPU's registers.
  LinearMap offsets = {};                  ///< Of a shared tile: from positions, in elements.

  static Type tile(Element element, Shape shape = {}) { return {Kind::Tile, element, std::move(shape)}; }
  static Type tile(Scalar scalar, Shape shape = {}) { return tile(Element{scalar}, std::move(shape)); }
  static Type token() { return {Kind::Token}; }
  static Type shared(Element element, Shape shape, LinearMap offsets) {
    return {
        .kind = Kind::Shared, .element = element, .shape = std::move(shape), .offsets = std::move(offsets)};
  }

  bool is_tile() const { return kind == Kind::Tile; }
  bool is_token() const { return kind == Kind::Token; }
  bool is_shared() const { return kind == Kind::Shared; }
  Scalar scalar() const { return element.scalar; }
  size_t rank() const { return shape.size(); }
  int64_t size() const;
  /// The bit pattern of `padding`. Unspecified padding is zero on every backend.
  uint64_t padding_bits() const;

  bool operator==(const Type&) const = default;
};

int64_t size_of(const Shape& shape);
/// The strides of a dense array whose last axis is contiguous.
Shape row_major_strides(const Shape& shape);
/// The coordinates of element `index` of a tile.
Shape coordinates_of(int64_t index, const Shape& shape);
std::string to_string(const Type& type);

}  // namespace anytile::ir
