// Tiles as the interpreter holds them, and the operations that only move their elements.
#pragma once

#include <vector>

#include "ir/function.h"

namespace anytile::check {

/// Why an element must not be relied on. That is no fault until the element is used; `taint.h` has the rules.
/// Where two taints meet, the later in this list wins.
enum class Taint : uint8_t {
  None,
  Overflowed,   ///< As a signed integer. IR's integers have no sign, so it may yet turn out to be unsigned.
  Wrapped,      ///< Overflowed, and known to be signed.
  Miscompared,  ///< Decided by comparing an integer that wrapped.
  Drowned,      ///< Padding plus an infinity, as attention masks its scores. It is harmless if it was finite.
  NotFinite,
  DividedByZero,
  Padding,
  Unknown,  ///< It comes from an array that has no memory. That is no fault, but what it decides goes
            ///< unchecked.
};

/// Whether an integer that overflowed is still meant as a number. Bits that were mixed or unpacked on purpose
/// may decide what a kernel does.
enum class Mixing : uint8_t {
  None,
  Shifted,  ///< A left shift overflowed, which either multiplies or is the first step in moving bits.
  Mixed,
};

/// What is known of an element beside its value.
struct Shadow {
  /// How far another backend's value may differ under the numerical contract. Only a comparison tracks this.
  double error = 0;
  /// For a pointer, the array that it derives from (see `Memory::arrays`). An access is checked against that
  /// array alone, so running off one array into its neighbour is still found.
  uint32_t origin = 0;
  uint32_t source : 25 = 0;  ///< The value that brought the taint.
  Taint taint : 4 = Taint::None;
  Mixing mixing : 2 = Mixing::None;
  bool is_high_half : 1 = false;  ///< Of its byte, for a pointer to a 4-bit element.

  bool is_tainted() const { return taint != Taint::None; }
  bool is_unknown() const { return taint == Taint::Unknown; }
  bool overflowed() const { return taint >= Taint::Overflowed && taint <= Taint::Miscompared; }
  void take_taint(const Shadow& other) {
    if (other.taint < taint || (other.taint == taint && other.source >= source)) return;
    taint = other.taint;
    mixing = other.mixing;
    source = other.source;
  }
};

/// In row-major order. Tokens and views are empty.
struct Tile {
  std::vector<uint64_t> bits;
  std::vector<Shadow> shadows = {};  ///< Empty while there is nothing to know, as for most tiles.

  size_t size() const { return bits.size(); }
  /// Makes room for new elements, with no shadows.
  void reset(size_t count) {
    bits.resize(count);
    shadows.clear();
  }

  // Indices wrap around, so a tile of one element broadcasts to any size. Sizes are powers of two.
  uint64_t at(size_t i) const { return bits[i & (size() - 1)]; }
  Shadow shadow(size_t i) const { return shadows.empty() ? Shadow{} : shadows[i & (size() - 1)]; }
  Shadow& own_shadow(size_t i) {
    if (shadows.empty()) shadows.resize(size());
    return shadows[i];
  }
};

using Operands = std::span<const Tile* const>;

bool any_shadows(Operands operands);

/// Some elements of a tile: where the first is, and the step along each axis.
struct Window {
  int64_t first;
  ir::Shape strides;
};

void copy(const ir::Shape& shape, const Tile& from, const Window& source, Tile& to, const Window& target);

/// reshape, broadcast, permute, cat, extract and insert. The slice indices must be in range.
void rearrange(const ir::Function& function, const ir::Op& op, Operands operands, Tile& result);
/// pack and unpack.
void repack(const ir::Function& function, const ir::Op& op, const Tile& source, Tile& result);

/// An element as its user would write it. Integers are taken to be signed.
std::string to_string(ir::Element element, uint64_t bits);

}  // namespace anytile::check
