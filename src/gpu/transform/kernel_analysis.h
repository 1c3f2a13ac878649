#pragma once

#include <set>

#include "analysis/index_facts.h"
#include "analysis/memory_effects.h"
#include "codegen/note.h"
#include "codegen/target.h"
#include "gpu/transform/tile_sources.h"

namespace anytile::codegen::gpu {

/// What every decision about a kernel starts from.
struct KernelAnalysis {
  explicit KernelAnalysis(const ir::Function& kernel)
      : function(kernel), dataflow(kernel), effects(kernel), facts(kernel), sources(dataflow) {}

  const ir::Function& function;
  analysis::Dataflow dataflow;
  analysis::MemoryEffects effects;
  analysis::IndexFacts facts;
  TileSources sources;
};

/// The results of the products that run on tensor cores.
using WgmmaProducts = std::set<ir::Value>;

}  // namespace anytile::codegen::gpu
