#pragma once

#include "analysis/dataflow.h"
#include "gpu/layout/layout.h"

namespace anytile::gpu {

/// Sorts tiles into three kinds, of which only the last takes registers and has a layout.
///
///  - Rematerialised: made of scalars, constants and iotas alone, as addresses and masks are. It is computed
///    afresh in whatever layout wants it.
///  - Rearranged: another way to index a materialised tile.
///  - Materialised.
class TileSources {
 public:
  struct Source {
    ir::Value tile;  ///< The materialised one, if any.
    LinearMap positions;
  };

  explicit TileSources(const analysis::Dataflow& dataflow);

  bool is_materialised(ir::Value value) const { return sources_[value].tile == value; }
  bool is_rematerialised(ir::Value value) const { return !sources_[value].tile; }
  const Source& operator[](ir::Value value) const { return sources_[value]; }

  /// The loads that `value` is made from, element for element or by unpacking integers. Smaller ones, such as
  /// of scales, do not count.
  std::vector<const ir::Op*> loads_behind(const analysis::Dataflow& dataflow, ir::Value value) const;

 private:
  ir::ValueMap<Source> sources_;
};

}  // namespace anytile::gpu
