// The optional parts of a kernel's operations, given by name: `load(a, {i}, {64}, {.padding =
// Padding::Zero})`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace anytile {

enum class Rounding : uint8_t { NearestEven, Zero, Down, Up, NearestAway, Approximate };

struct Maths {
  Rounding rounding = Rounding::NearestEven;
  bool flush_to_zero = false;  ///< Subnormal `float`s count as zero.
  bool propagate_nan = false;  ///< For maxima and minima, which otherwise ignore NaN.
};

/// What a load gives for the part of a tile that lies outside its array.
enum class Padding : uint8_t { Unspecified, Zero, NegativeZero, NaN, Infinity, NegativeInfinity };

enum class MemoryOrder : uint8_t { Weak, Relaxed, Acquire, Release, AcquireRelease };
enum class MemoryScope : uint8_t { Block, Device, System };

/// For an access to one tile of an array.
struct Access {
  Padding padding = Padding::Unspecified;
  std::vector<int> order = {};      ///< Axis i of the tile runs along axis order[i] of the array.
  std::vector<int64_t> steps = {};  ///< Elements from one tile to the next, if not the tile's extents.
  bool check_bounds = true;         ///< False promises that the whole tile is inside the array.
  int latency = 0;                  ///< A hint, from 1 for light traffic to 10 for heavy.
  bool allow_tma = true;
  MemoryOrder memory_order = MemoryOrder::Weak;
  MemoryScope memory_scope = MemoryScope::Device;
};

/// For an atomic update of elements.
struct Atomic {
  bool check_bounds = true;
  MemoryOrder memory_order = MemoryOrder::AcquireRelease;
  MemoryScope memory_scope = MemoryScope::Device;
};

/// Advice on compiling a kernel. It never changes a result. Zero leaves a choice to the compiler.
struct Hints {
  int occupancy = 0;         ///< CTAs on each multiprocessor, up to 32.
  int num_ctas = 0;          ///< CTAs in a cluster: a power of two up to 16.
  int num_worker_warps = 0;  ///< A power of two up to 32.
  std::string target = {};   ///< Such as "sm_90", if the advice is not for every target.
};

}  // namespace anytile
