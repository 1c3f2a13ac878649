// Timing a launch, for every tuner.
#pragma once

#include "runtime/launch/compiled_kernel.h"
#include "runtime/tune/snapshot.h"

namespace anytile::runtime {

struct Round {
  double seconds;           ///< About how long to keep launching. There is always one launch.
  bool flushes_l2 = false;  ///< Before each launch on a GPU.
};

/// Whether a second launch may do other work than the first, such as counting on or overflowing.
bool reads_what_it_writes(const ir::Function& function);

/// The seconds of one launch. If `before_each` is given, every launch finds the arrays as they are there.
double time_round(const CompiledKernel& kernel, const Launch& launch, const Destination& destination,
                  const Snapshot* before_each, const Round& round);

/// The same, for a caller that keeps no snapshot. The arrays end as one launch leaves them. A launch that is
/// checked runs only once.
double time_round(const CompiledKernel& kernel, const Launch& launch, const Destination& destination,
                  const Round& round);

}  // namespace anytile::runtime
