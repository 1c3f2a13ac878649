#pragma once

namespace anytile {

/// The compiler's own choices, where a launch pins them. Zero leaves one to the compiler. Only code for
/// `cuda` and `hip` follows them.
struct Choices {
  int warps = 0;    ///< That compute, in each block: a power of two up to 32.
  int stages = 0;   ///< Of a pipelined loop: 2 to 8.
  int cluster = 0;  ///< Blocks that share their loads, or share out their tiles: a power of two up to 16.

  bool operator==(const Choices&) const = default;
};

}  // namespace anytile
