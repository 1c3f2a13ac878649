#pragma once

#include "estimate/estimate.h"
#include "explain/sheet.h"

namespace anytile::explain {

/// Adds the estimate and what bounds it, and notes on what else costs time. Then sorts all notes by their
/// cost.
void diagnose(const estimate::Estimate& estimate, const codegen::GpuKernelStages& kernel, Sheet& sheet);

/// Adds a note on what most keeps the launch from its roofline, if much does.
void diagnose_for_cpu(const analysis::Dataflow& dataflow, const codegen::Target& target,
                      const estimate::Work& work, const estimate::Traffic& traffic, Sheet& sheet);

}  // namespace anytile::explain
