#pragma once

#include "estimate/estimate.h"
#include "explain/sheet.h"

namespace anytile::explain {

/// Adds the estimate and what bounds it, and notes on what else costs time. Then sorts all notes by their
/// cost.
void diagnose(const estimate::Estimate& estimate, const codegen::GpuKernelStages& kernel, Sheet& sheet);

}  // namespace anytile::explain
