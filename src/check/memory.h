#pragma once

#include <map>

#include "check/tile.h"
#include "ir/launch.h"

namespace anytile::check {

/// The arrays of one launch. Every access goes through here and must hit one of their elements.
class Memory {
 public:
  Memory(const ir::Signature& signature, ir::Arguments arguments);

  /// Raises a finding unless `pointer` is at an element of its array. `element` is its place in the tile.
  void require_inside(const ir::Op& access, Cell pointer, const ir::Type& tile, int64_t element) const;

  /// The array that an address made from an integer belongs to.
  uint32_t origin_of(Cell pointer) const;

  /// Such as "'a' (shape [4, 8])".
  std::string describe(uint32_t origin) const;

  static uint64_t read(Cell pointer, ir::Scalar scalar);
  static void write(Cell pointer, ir::Scalar scalar, uint64_t bits);

 private:
  struct Array {
    std::string name;
    ir::ArrayLayout layout;
    ir::ByteRange range;
    std::vector<size_t> axes;  ///< By rising stride.

    /// Whether some indices along the first `count` of `axes` lead `offset` elements past the lowest.
    bool reaches(int64_t offset, size_t count) const;
  };

  std::vector<std::array<uint64_t, 3>> list_words_;  ///< Each list, described as a row of words.
  std::map<size_t, Array> arrays_;                   ///< By the index of the pointer parameter.
};

}  // namespace anytile::check
