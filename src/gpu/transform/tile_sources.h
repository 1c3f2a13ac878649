#pragma once

#include "analysis/dataflow.h"
#include "gpu/layout/layout.h"

namespace anytile::codegen::gpu {

/// From the positions of the result of a reshape, broadcast or permute to those of its operand.
LinearMap source_positions(const ir::Function& function, const ir::Op& op);

/// Sorts tiles into three kinds, of which only the last takes registers and has a layout.
///
///  - Free: made of scalars, constants and iotas alone, as addresses and masks are. It is computed
///    afresh in whatever layout wants it.
///  - Rearranged: another way to index a held tile.
///  - Held.
class TileSources {
 public:
  struct Source {
    ir::Value held;  ///< None for a free tile.
    LinearMap positions;
  };

  explicit TileSources(const analysis::Dataflow& dataflow);

  bool is_held(ir::Value value) const { return sources_[value].held == value; }
  bool is_free(ir::Value value) const { return !sources_[value].held; }
  const Source& operator[](ir::Value value) const { return sources_[value]; }

  /// The loads that `value` is made from, element for element. Smaller ones, such as of scales, do not count.
  std::vector<const ir::Op*> loads_behind(const analysis::Dataflow& dataflow, ir::Value value) const;

 private:
  ir::ValueMap<Source> sources_;
};

}  // namespace anytile::codegen::gpu
