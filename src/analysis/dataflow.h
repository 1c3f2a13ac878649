// Where values come from and where they go.
#pragma once

#include <vector>

#include "ir/function.h"

namespace anytile::analysis {

/// Control flow hands `from` over to `to`: a loop's argument, or the result of a loop or branch.
struct Flow {
  ir::Value from;
  ir::Value to;
};

std::vector<Flow> control_flows(const ir::Function& function);

/// Whether `op`, or something inside it, leaves the IR block that holds `op` early.
bool may_jump_out(const ir::Op& op);

/// Valid until the function changes.
class Dataflow {
 public:
  explicit Dataflow(const ir::Function& function);

  const ir::Function& function() const { return function_; }
  /// Null for an argument of an IR block.
  const ir::Op* definition(ir::Value value) const { return entries_[value].definition; }
  const ir::Block* block_of(ir::Value value) const { return entries_[value].block; }
  /// Once for each operand that is `value`, in program order.
  const std::vector<const ir::Op*>& users(ir::Value value) const { return entries_[value].users; }

  const ir::Block* block_of(const ir::Op& op) const { return blocks_.at(&op); }
  /// Null for the function's body.
  const ir::Op* owner(const ir::Block* block) const { return owners_.at(block); }
  /// `op` itself if it is in `block`, or else the operation of `block` that encloses it.
  const ir::Op* ancestor_in(const ir::Block* block, const ir::Op& op) const;
  int loop_depth(const ir::Block* block) const;

  ir::Value without_assumptions(ir::Value value) const;
  /// The bit pattern of every element, if `value` is such a constant.
  std::optional<uint64_t> splat(ir::Value value) const;
  /// The grid axis along which `value` is the tile block's id, if it is one.
  std::optional<size_t> grid_axis(ir::Value value) const;
  /// The index of the kernel parameter that `value` is.
  std::optional<size_t> parameter(ir::Value value) const;

 private:
  struct Entry {
    const ir::Op* definition = nullptr;
    const ir::Block* block = nullptr;
    std::vector<const ir::Op*> users;
  };

  void index(const ir::Block& block, const ir::Op* owner);

  const ir::Function& function_;
  ir::ValueMap<Entry> entries_;
  std::map<const ir::Op*, const ir::Block*> blocks_;
  std::map<const ir::Block*, const ir::Op*> owners_;
};

}  // namespace anytile::analysis
