// How much a launch does, found without running it.
//
// Only what decides control flow and masks is evaluated, from the launch's numbers and integer arrays. Where
// there are many blocks, or many trips of a loop, the first, the last and some between stand for all.
//
// The checker's interpreter cannot do this: it needs the arrays, and runs every trip. The two share the
// meaning of operations, in `ir::Arithmetic` and `check::rearrange`.
#pragma once

#include <map>

#include "estimate/contents.h"
#include "ir/function.h"
#include "ir/launch.h"

namespace anytile::estimate {

struct Work {
  struct Elements {
    double all = 0, enabled = 0;
    int64_t least_stride = 1;  ///< Of a view, among the long axes of its tile.
    bool is_known = true;      ///< Otherwise its mask depends on memory, and all count as enabled.
  };

  std::map<ir::Value, Elements> accesses;  ///< By their first results.
  /// A multiply-add is two operations. MMAs are counted by the type of their operands.
  std::map<ir::Scalar, double> in_mmas, in_other_floats;
  /// How often all tile blocks together do the operation with this first result.
  ir::ValueMap<double> runs;
  double longest_block = 1;  ///< Its work, over the mean.
  /// A `while` runs too long to follow, or a loop or branch may depend on memory. If that cannot be read, it
  /// is taken to run once, or each way half the time.
  bool is_guessed = false;
};

/// `grid` is in the order of axes that `function` takes.
Work count_work(const ir::Function& function, const ir::Grid& grid, ir::Arguments arguments,
                const Contents& contents);

}  // namespace anytile::estimate
