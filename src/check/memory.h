#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <unordered_map>

#include "analysis/memory_effects.h"
#include "check/tile.h"
#include "ir/launch.h"

namespace anytile::check {

struct Pointer {
  uint64_t address = 0;
  bool is_high_half = false;  ///< Of its byte, for a 4-bit element.

  Pointer advanced(int64_t elements, int element_bits) const {
    if (element_bits != 4) return {address + static_cast<uint64_t>(elements) * ((element_bits + 7) / 8)};
    const auto halves = static_cast<int64_t>(static_cast<uint64_t>(elements) + is_high_half);
    return {address + (halves >> 1), (halves & 1) != 0};
  }
  uint64_t read(int element_bits) const;
  void write(int element_bits, uint64_t bits) const;
  bool operator==(const Pointer&) const = default;
};

/// An array of a launch. `check` tracks memory by *key*: a number for each element, which overlapping arrays
/// share, and which skips the gaps of a strided view.
class Array {
 public:
  static constexpr int64_t kOutside = -1;

  Array(std::string name, ir::Scalar scalar, const ir::ArrayLayout& layout, size_t parameter);

  /// The key of an access, or kOutside unless all its bytes are in elements of this array.
  int64_t key_of(Pointer pointer, int bytes) const;
  /// How many keys such an access covers. It is one, unless memory is also used with a narrower type.
  int keys_in(int element_bits) const {
    return std::max(1, (element_bits == 4 ? 1 : (element_bits + 7) / 8 * 2) >> key_shift_);
  }

  /// Such as "'a' (shape [4, 8])".
  std::string describe() const;
  /// Such as "a[3, 5]".
  std::string element_at(Pointer pointer) const;
  /// Such as "at offset 7 from the array's first element, past its last".
  std::string describe_outside(Pointer pointer) const;
  /// In row-major order.
  void for_each_element(const std::function<void(const ir::Shape&, Pointer)>& visit) const;

  const std::string name;
  const ir::Scalar scalar;
  const ir::ArrayLayout layout;
  const size_t parameter;  ///< The kernel parameter that it is reached through.

  /// The first operation that may write to it. Null for the words of a list, and for globals.
  const ir::Op* first_write = nullptr;
  // Whether any operation may do this to the array, or to one that overlaps it.
  bool is_written = false;
  bool has_plain_access = false;
  /// It has no memory, or may be given values from one that has none. It is then neither read nor written.
  bool is_unknown = false;

  bool may_race() const { return is_written && has_plain_access; }

 private:
  friend class Memory;

  struct Axis {
    size_t number;
    int64_t extent, stride;
    int64_t inner_reach, inner_count;  ///< Of the axes with smaller strides.
  };

  /// The number of the element that lies `offset` elements past the lowest address, counting along the first
  /// `count` of `axes_`.
  int64_t number_at(int64_t offset, size_t count) const;

  ir::ByteRange range_;
  std::vector<Axis> axes_;  ///< By rising stride.
  bool has_gaps_ = false;
  bool keys_skip_gaps_ = false;
  uint64_t key_address_ = 0;  ///< The address that has `first_key_`.
  int64_t first_key_ = 0;
  int key_shift_ = 0;  ///< From half bytes to keys.
};

/// The smallest box around some elements of an array.
struct Box {
  int64_t count = 0;
  ir::Shape lowest, highest;

  void add(const ir::Shape& element);
  /// Such as "they lie within c[96:100, 0:64]".
  std::string describe(const Array& array) const;
};

/// Whether other tile blocks may race with this access: it is not atomic, or only of block scope.
inline bool is_plain(const ir::Op& access) {
  return !access.is_atomic() || access.attrs.get<ir::MemoryScope>(ir::Attr::Scope) == ir::MemoryScope::Block;
}

/// The arrays of one launch. Every access must hit an element of the one that its pointer derives from.
class Memory {
 public:
  Memory(const ir::Function& function, const analysis::MemoryEffects& effects, const ir::Signature& signature,
         ir::Arguments arguments);

  bool has_unknown_arrays() const {
    return std::ranges::any_of(arrays_, [](const auto& entry) { return entry.second.is_unknown; });
  }
  /// Null for a pointer that derives from no array.
  const Array* find(uint32_t origin) const;
  /// The array that an address made from an integer belongs to.
  uint32_t origin_of(uint64_t address, uint32_t otherwise) const;
  /// By origin, which is one more than the index of the array's pointer argument, so that zero means none.
  const std::map<uint32_t, Array>& arrays() const { return arrays_; }

 private:
  void give_keys(std::span<Array* const> overlapping, int narrowest_bits);

  std::vector<std::array<uint64_t, 3>> list_words_;  ///< Each list, described as a row of words.
  std::map<uint32_t, Array> arrays_;
  std::unordered_map<uint64_t, uint32_t> origins_;  ///< By the address of an array's first element.
  int64_t key_count_ = 0;
};

/// A value for each key, kept in small pages that exist once they are touched.
template <typename T>
class ByKey {
 public:
  T& operator[](int64_t key) {
    if (key / kPage != last_number_) last_ = &pages_[last_number_ = key / kPage];
    return (*last_)[key % kPage];
  }
  T get(int64_t key) const {
    const auto found = pages_.find(key / kPage);
    return found == pages_.end() ? T{} : found->second[key % kPage];
  }

 private:
  static constexpr int64_t kPage = 64;

  std::unordered_map<int64_t, std::array<T, kPage>> pages_;
  int64_t last_number_ = -1;
  std::array<T, kPage>* last_ = nullptr;
};

}  // namespace anytile::check
