// Where each tile's elements come from.
//
// Most tiles are never materialised. An element-wise operation or a broadcast is only a *rule* for computing
// an element from its coordinates, applied inside the loop of whatever consumes it: a store, a reduction, an
// MMA, or a value carried by control flow. A tile gets a buffer in the thread's workspace only when it must
// exist, or when rematerialising it would cost more.
//
// A whole tile of a read-only array is read in place: its buffer is the array itself. Edge tiles are padded
// into the workspace, so that no consumer needs a mask.
#pragma once

#include "cpu/code.h"

namespace anytile::codegen::cpu {

class Tiles {
 public:
  explicit Tiles(Code& out) : out_(out), buffers_(out.function()), fastest_(out.function()) {}

  /// `inner` is the axis to lie contiguous, if not the last.
  Buffer allocate(ir::Element element, const ir::Shape& shape, std::optional<size_t> inner = {});
  /// Records that `buffer` holds `value`.
  void bind(ir::Value value, Buffer buffer);
  /// Records that the rule `op` gives its result. If that only renames a buffer, it is bound to it.
  void add_rule(const ir::Op& op);
  std::optional<Buffer>& buffer(ir::Value value) { return buffers_[value]; }
  /// Null for a scalar, and for a tile with a buffer.
  const ir::Op* rule(ir::Value value) const;

  Expr element(ir::Value value, const Coordinates& at);
  Expr compute_element(const ir::Op& op, const Coordinates& at);
  /// In the first operand of a rearrangement or an `extract`.
  Coordinates source_coordinates(const ir::Op& op, const Coordinates& at) const;
  /// For a reshape or permute, the axis of the result that each axis of the operand becomes, if it stays
  /// whole.
  std::vector<std::optional<size_t>> moved_axes(const ir::Op& op) const;

  /// The axis along which the memory behind `value` is contiguous.
  std::optional<size_t> fastest_axis(ir::Value value) const;
  /// Whether the axes from `first` on can be walked as one, by a last coordinate that goes past its extent.
  bool is_flat(ir::Value value, size_t first) const;

 private:
  const ir::Shape& shape(ir::Value value) const { return out_.type(value).shape; }
  std::optional<Buffer> rearranged_buffer(const ir::Op& op) const;
  std::optional<size_t> inherited_axis(const ir::Op& op) const;

  Code& out_;
  ir::ValueMap<std::optional<Buffer>> buffers_;
  ir::ValueMap<std::optional<size_t>> fastest_;  ///< The contiguous axis behind a tile that has no buffer.
};

}  // namespace anytile::codegen::cpu
