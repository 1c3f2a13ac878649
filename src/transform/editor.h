// Tools for passes that analyse a function, and then change it in many places.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "transform/rewriter.h"

namespace anytile::transform {

/// Collects insertions and erasures, and moves nothing until `apply`. So pointers to operations, and analyses
/// of the values that were there, hold until then.
class Editor {
 public:
  explicit Editor(ir::Function& function) : function_(function) {}

  /// What these add stands for `op`, and follows what was added at that place before.
  Rewriter before(const ir::Op& op) { return at(before_[&op], op); }
  Rewriter after(const ir::Op& op) { return at(after_[&op], op); }
  void erase(const ir::Op& op) { erased_.insert(&op); }
  /// For changing its operands, results or attributes at once.
  static ir::Op& modify(const ir::Op& op) { return const_cast<ir::Op&>(op); }

  /// In every operation, those that were added too, once `apply` runs.
  void replace_uses(ir::Value value, ir::Value with) { replacements_[value] = with; }

  void apply();

 private:
  Rewriter at(ir::Block& block, const ir::Op& op);
  void apply(ir::Block& block);

  ir::Function& function_;
  std::map<const ir::Op*, ir::Block> before_, after_;
  std::set<const ir::Op*> erased_;
  std::map<ir::Value, ir::Value> replacements_;
};

/// Copies operations, giving them new results, and uses those in the copies that follow.
class Cloner {
 public:
  explicit Cloner(ir::Function& function) : function_(function) {}

  /// What stands for `value` in the copies.
  ir::Value operator[](ir::Value value) const;
  std::vector<ir::Value> operator[](std::span<const ir::Value> values) const;
  void bind(ir::Value value, ir::Value to) { renamed_[value] = to; }
  void bind(std::span<const ir::Value> values, std::span<const ir::Value> to);

  ir::Op clone(ir::Op op);

 private:
  void define(std::vector<ir::Value>& values);
  void rename(ir::Op& op);

  ir::Function& function_;
  std::map<ir::Value, ir::Value> renamed_;
};

/// Visits the operands of `op`, and of the operations inside it.
template <typename Visitor>
void for_each_use(const ir::Op& op, const Visitor& visit) {
  for (const ir::Value operand : op.operands)
    if (operand) visit(operand);
  for (const ir::Block& region : op.regions)
    for (const ir::Op& inner : region.ops) for_each_use(inner, visit);
}

/// Visits `block` and each block inside it, the innermost first. The visitor may change the block that it is
/// given.
template <typename BlockType, typename Visitor>
void for_each_block(BlockType& block, const Visitor& visit) {
  for (auto& op : block.ops)
    for (auto& region : op.regions) for_each_block(region, visit);
  visit(block);
}

/// Whether `block`, or a block inside it, has such an operation.
template <typename Predicate>
bool has_op(const ir::Block& block, const Predicate& is_wanted) {
  return std::ranges::any_of(block.ops, [&](const ir::Op& op) {
    return is_wanted(op) || std::ranges::any_of(op.regions, [&](const ir::Block& region) {
             return has_op(region, is_wanted);
           });
  });
}

inline bool has_op(const ir::Block& block, ir::Opcode code) {
  return has_op(block, [&](const ir::Op& op) { return op.code == code; });
}

std::vector<ir::Type> types_of(const ir::Function& function, std::span<const ir::Value> values);

}  // namespace anytile::transform
