// Whether the address of a load can be worked out ahead of the rest of the kernel, and by whom.
#pragma once

#include <set>

#include "gpu/transform/kernel_analysis.h"
#include "ir/builder.h"

namespace anytile::gpu {

/// Whether `load` reads a scalar or a short table of indices. Addresses may depend on such a load, so it is
/// itself never copied ahead.
bool is_index_load(const ir::Function& kernel, const Op& load);

/// The loads that some address or some branch depends on.
std::set<const Op*> loads_that_steer(const analysis::Dataflow& dataflow);

/// Asks L2 for what `load` reads.
void add_prefetch(ir::Builder& out, const Op& load);

/// What a producer needs in order to repeat a computation.
enum class Need : uint8_t {
  OneThread,
  Warps,       ///< It has tiles of indices.
  Everything,  ///< It has tiles of data, or reads memory that may change.
};

class ProducerNeeds {
 public:
  explicit ProducerNeeds(const analysis::Dataflow& dataflow);

  /// For the address of `load`, and for the control flow that leads to it.
  Need to_issue(const Op& load) const;
  /// For the kernel's `while` loops and early exits, all of which a producer follows.
  Need to_follow_jumps() const { return of_jumps_; }

 private:
  Need of(std::span<const Value> values) const;
  Need to_enter(const Op& op) const;

  const analysis::Dataflow& dataflow_;
  ir::ValueMap<Need> needs_;
  Need of_jumps_ = Need::OneThread;
};

/// The part of a loop's body that some values depend on.
struct LoopSlice {
  std::set<const Op*> ops;
  std::set<size_t> carried;  ///< By position among what the loop carries.

  /// False if `value` cannot be had for a later iteration without doing the work of this one.
  bool add(const analysis::Dataflow& dataflow, const Op& loop, Value value);
};

}  // namespace anytile::gpu
