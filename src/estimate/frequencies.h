#pragma once

#include "analysis/dataflow.h"
#include "estimate/work.h"

namespace anytile::estimate {

/// The first result of the operation of the tile IR that `op` was made for, if any.
inline ir::Value origin_of(const ir::Op& op) {
  return op.attrs.has(ir::Attr::Origin) ? ir::Value{op.attrs.get<uint32_t>(ir::Attr::Origin) - 1}
                                        : ir::Value{};
}

struct Frequency {
  double runs = 0;     ///< Of the operation that it was made for, by all tile blocks together.
  double repeats = 1;  ///< In each of those, once the platform's compiler has folded and hoisted what it can.
};

/// How often a thread does the operations of `role`, which is the thread IR's body or one of its roles. Those
/// on rare paths, as at an array's edge, are left out. They are in program order.
std::vector<std::pair<const ir::Op*, Frequency>> frequencies_in(const analysis::Dataflow& program,
                                                                const ir::Block& role, const Work& work);

}  // namespace anytile::estimate
