// What the lowering of every operation shares. Tiles become loops for the C compiler to vectorise.
#pragma once

#include <set>

#include "analysis/index_facts.h"
#include "analysis/memory_effects.h"
#include "codegen/inspector.h"
#include "cpu/segments.h"
#include "cpu/strips.h"
#include "cpu/tiles.h"

namespace anytile::codegen::cpu {

/// Grouped rasterisation: tile blocks cover `width` ids along `axis`, x or y, before a step along the other.
struct RasterGroups {
  size_t axis;
  int64_t width;
};

struct Context {
  Code& out;
  const Target& target;
  Inspector* inspector;
  const analysis::Dataflow& dataflow = out.dataflow();
  const analysis::MemoryEffects effects{out.function()};
  const analysis::IndexFacts facts{out.function()};
  const Segments segments{dataflow};
  Tiles tiles{out};

  bool keeps_order = false;  ///< All arrays lie the same way, so nothing is transposed.
  std::optional<RasterGroups> raster_groups = {};
  const Strip* strip = nullptr;    ///< The one that is being lowered.
  Expr first_row = {};             ///< Of that strip.
  std::set<Expr> prefetched = {};  ///< By pointer.
  /// For each view load, the tags that identify what it read.
  std::map<const ir::Op*, std::vector<Expr>> places = {};
  /// For some loops, a variable that counts their iterations from zero.
  std::map<const ir::Op*, Expr> trips = {};
  bool has_streamed = false;  ///< Some store is non-temporal.

  const ir::Type& type(ir::Value value) const { return out.type(value); }
  int64_t lanes() const { return target.vector_bytes / 4; }  ///< Of f32.
};

}  // namespace anytile::codegen::cpu
