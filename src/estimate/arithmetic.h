#pragma once

#include "analysis/dataflow.h"
#include "estimate/gpu_model.h"

namespace anytile::estimate {

/// What the platform's compiler makes of one scalar operation.
struct Instructions {
  double all = 0;
  double special = 0;  ///< Those among them that the slower special function units run.
};

/// `op` is in the thread IR. Nothing for one that does no arithmetic.
Instructions instructions_of(const analysis::Dataflow& program, const ir::Op& op, const GpuModel& gpu);

}  // namespace anytile::estimate
