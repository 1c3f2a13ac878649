// Views never pass through control flow, so backends can read them from their definitions.
#pragma once

#include "analysis/dataflow.h"

namespace anytile::analysis {

/// An extent or a stride: `value` if there is one, else `constant`.
struct Dimension {
  ir::Value value;
  int64_t constant = 0;

  bool is(int64_t n) const { return !value && constant == n; }
};

struct ViewAxis {
  Dimension extent;
  Dimension stride;
  int64_t tile = 1;
  int64_t step = 1;      ///< Elements from one index to the next.
  ir::Value index = {};  ///< Which tile an access takes along this axis.
};

struct View {
  ir::Value base;
  std::vector<ViewAxis> axes;  ///< In the tile's order.
  ir::Scalar scalar;
  uint64_t padding_bits = 0;
};

View resolve_view(const Dataflow& dataflow, ir::Value view);

/// The view of an access, with its indices.
View accessed_view(const Dataflow& dataflow, const ir::Op& access);

inline bool is_view_access(const ir::Op& op) {
  return op.code == ir::Opcode::LoadView || op.code == ir::Opcode::StoreView ||
         op.code == ir::Opcode::AtomicReduceView || op.code == ir::Opcode::CopyView ||
         op.code == ir::Opcode::PrefetchView;
}

/// The view or the pointers that an access goes through.
ir::Value accessed_location(const ir::Op& access);
/// The tile that an access loads or stores.
ir::Value accessed_tile(const ir::Op& access);
/// What an access through pointers gives where it is masked, if not zero.
ir::Value masked_result(const ir::Op& access);
/// The mask of an access through pointers, if it has one.
ir::Value access_mask(const ir::Op& access);

}  // namespace anytile::analysis
