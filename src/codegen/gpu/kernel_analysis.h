#pragma once

#include <set>

#include "codegen/gpu/tile_sources.h"
#include "codegen/note.h"
#include "codegen/target.h"
#include "passes/index_facts.h"
#include "passes/memory_effects.h"

namespace anytile::codegen::gpu {

/// What every decision about a kernel starts from.
struct KernelAnalysis {
  explicit KernelAnalysis(const ir::Function& kernel)
      : function(kernel), dataflow(kernel), effects(kernel), facts(kernel), sources(dataflow) {}

  const ir::Function& function;
  passes::Dataflow dataflow;
  passes::MemoryEffects effects;
  passes::IndexFacts facts;
  TileSources sources;
};

/// The results of the products that run on tensor cores.
using WgmmaProducts = std::set<ir::Value>;

}  // namespace anytile::codegen::gpu
