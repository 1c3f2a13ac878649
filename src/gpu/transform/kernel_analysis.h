#pragma once

#include "analysis/index_facts.h"
#include "gpu/ir/schedule.h"
#include "gpu/layout/access_pattern.h"
#include "gpu/transform/tile_sources.h"

namespace anytile::gpu {

/// What most passes start from. It holds until operations move.
struct KernelAnalysis {
  explicit KernelAnalysis(const ir::Function& kernel)
      : function(kernel), dataflow(kernel), facts(kernel), sources(dataflow) {}

  const ir::Type& type(Value value) const { return function.type(value); }
  AccessPattern pattern(const Op& access) const { return {dataflow, facts, access}; }
  /// The operation that makes the materialised tile behind `value`, if there is one.
  const Op* maker_of(Value value) const {
    return sources[value].tile ? dataflow.definition(sources[value].tile) : nullptr;
  }

  const ir::Function& function;
  analysis::Dataflow dataflow;
  analysis::IndexFacts facts;
  TileSources sources;
};

/// The innermost loop around `op`, if any.
inline const Op* loop_around(const analysis::Dataflow& dataflow, const Op& op) {
  const Op* owner = dataflow.owner(dataflow.block_of(op));
  return !owner || owner->is_loop() ? owner : loop_around(dataflow, *owner);
}

/// The `alloc_shared` that a shared tile is part of.
inline const Op& allocation_of(const analysis::Dataflow& dataflow, Value shared) {
  const Op& op = *dataflow.definition(shared);
  return op.code == Opcode::AllocShared ? op : allocation_of(dataflow, op.operands[0]);
}

/// The pipeline whose stage `value` is in, if it is a shared tile and in one.
inline Value pipeline_of(const analysis::Dataflow& dataflow, Value value) {
  return dataflow.function().type(value).is_shared() ? allocation_of(dataflow, value).operands[0] : Value{};
}

}  // namespace anytile::gpu
