// What a kernel is launched with, whichever backend runs it.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/signature.h"

namespace anytile::ir {

/// Blocks along x, y and z.
using Grid = std::array<int64_t, 3>;

inline int64_t block_count(const Grid& grid) { return grid[0] * grid[1] * grid[2]; }

inline Grid block_numbered(int64_t number, const Grid& grid) {
  return {number % grid[0], number / grid[0] % grid[1], number / grid[0] / grid[1]};
}

/// One word for each flat parameter, and then those of the arrays in lists. Extents and strides are
/// sign-extended.
using Arguments = std::span<const uint64_t>;

/// The addresses from `begin` up to `end`.
struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool overlaps(const ByteRange& other) const { return begin < other.end && other.begin < end; }
};

/// Where the elements of an array argument lie. For 4-bit elements, it describes the bytes that hold them.
class ArrayLayout {
 public:
  /// `words` are the pointer, the extents and the strides.
  ArrayLayout(Arguments words, int element_bytes)
      : address_(words[0]), shape_(words.subspan(1)), element_bytes_(element_bytes) {}
  ArrayLayout(const ArrayParameter& array, Arguments arguments)
      : address_(arguments[array.pointer]),
        shape_(arguments.subspan(array.shape.value_or(array.pointer + 1), 2 * array.rank)),
        element_bytes_(byte_size(array.scalar)),
        is_packed_(bit_width(array.scalar) == 4) {}

  uint64_t address() const { return address_; }
  /// Whether the array has a shape and no elements, as on PyTorch's meta device. Only `check` is given such
  /// arrays.
  bool has_no_memory() const { return (address_ & kNoMemory) != 0; }
  static constexpr uint64_t kNoMemory = uint64_t{1} << 62;
  size_t rank() const { return shape_.size() / 2; }
  int element_bytes() const { return element_bytes_; }
  int64_t extent(size_t axis) const { return word(axis, word(rank() + axis, false) == 1); }
  int64_t stride(size_t axis) const { return word(rank() + axis, true); }

  bool empty() const;
  /// From its lowest element to past its highest. Empty for an empty array.
  ByteRange range() const;
  /// The axes longer than one, from the smallest stride to the largest, ignoring signs.
  std::vector<size_t> axes_by_stride() const;
  /// False if different indices surely have different addresses.
  bool may_overlap_itself() const;

 private:
  int64_t word(size_t index, bool counts_along_bytes) const {
    const auto number = static_cast<int64_t>(shape_[index]);
    return is_packed_ && counts_along_bytes ? (number + 1) >> 1 : number;
  }

  uint64_t address_;
  Arguments shape_;
  int element_bytes_;
  bool is_packed_ = false;
};

}  // namespace anytile::ir
