// What is known about the elements of integer and pointer tiles. It turns gathers into vector loads.
//
// Each fact about an axis is a run length: a power of two, such that the fact holds within every
// aligned run of that many elements along the axis. For `i = 1024 * bid + iota<1024>` and a scalar
// `n` divisible by 16:
//
//   i                 contiguity 1024, and each run starts at a multiple of 1024
//   i < n             constancy 16, convexity 1024
//   offset(p, i)      contiguity 1024, and each run starts at a multiple of 16 bytes if p does
//   i / 192           constancy 64, and `i % 192` has contiguity 64, if both round down as Python's do
//
// Contiguity is modulo 2^width, because integers wrap. Extending to a wider type keeps only the runs that
// cannot wrap. What a loop carries has the facts that hold in every iteration. The results of an operation
// that the analysis does not know have none.
#pragma once

#include <functional>

#include "analysis/views.h"

namespace anytile::analysis {

struct AxisFacts {
  int64_t contiguity = 1;    ///< Each element is the last plus one (one pointee, for pointers).
  int64_t divisibility = 1;  ///< Of the first element of each contiguous run; in bytes for pointers.
  int64_t constancy = 1;     ///< The elements are equal.
  int64_t convexity = 1;     ///< Of a mask: if two elements are true, so are all between.

  bool operator==(const AxisFacts&) const = default;
};

struct TileFacts {
  std::vector<AxisFacts> axes;
  int64_t divisibility = 1;                              ///< Of every element.
  int64_t step = 1;                                      ///< What contiguous elements differ by.
  int64_t lowest = std::numeric_limits<int64_t>::min();  ///< Reading the elements as signed.
  int64_t highest = std::numeric_limits<int64_t>::max();
  /// Of pointers: each is into an array of under 2^31 elements. A 32-bit offset that wrapped between two
  /// neighbours would take one of them outside it, so where both are accessed it does not, whatever its
  /// range.
  bool is_in_small_array = false;

  /// The divisibility of the first element of each aligned run of `run` elements along `axis`.
  int64_t divisibility_at(size_t axis, int64_t run) const;
  bool operator==(const TileFacts&) const = default;
};

class IndexFacts {
 public:
  /// Is shown the facts of each operation's first result, beside those so far, and may add to them.
  using Refine = std::function<void(const ir::Op&, const IndexFacts&, TileFacts&)>;

  explicit IndexFacts(const ir::Function& function, const Refine& refine = {});

  const TileFacts& operator[](ir::Value value) const { return facts_[value]; }
  int64_t divisibility(Dimension dimension) const;

 private:
  ir::ValueMap<TileFacts> facts_;
};

}  // namespace anytile::analysis
