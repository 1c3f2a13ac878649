#include "analysis/dataflow.h"

#include <algorithm>

namespace anytile::analysis {
namespace {

using ir::Opcode;
using ir::Value;

void collect_flows(const ir::Block& block, const ir::Op* parent, const ir::Op* loop,
                   std::vector<Flow>& flows) {
  const auto connect = [&](std::span<const Value> from, std::span<const Value> to) {
    for (size_t i = 0; i < from.size(); ++i) flows.push_back({from[i], to[i]});
  };
  for (const ir::Op& op : block.ops) {
    if (op.is_loop()) connect(op.list(), op.carried());
    if (op.code == Opcode::For) connect(op.carried(), op.results);
    if (op.code == Opcode::Continue && loop) connect(op.operands, loop->carried());
    if (op.code == Opcode::Break && loop) connect(op.operands, loop->results);
    if (op.code == Opcode::Yield && parent && parent->code == Opcode::If)
      connect(op.operands, parent->results);
    for (const ir::Block& region : op.regions) collect_flows(region, &op, op.is_loop() ? &op : loop, flows);
  }
}

bool jumps(const ir::Op& op, bool inside_own_loop) {
  if (op.code == Opcode::Return || op.code == Opcode::TileBlock) return op.code == Opcode::Return;
  if (op.code == Opcode::Break || op.code == Opcode::Continue) return !inside_own_loop;
  for (const ir::Block& region : op.regions)
    for (const ir::Op& inner : region.ops)
      if (jumps(inner, inside_own_loop || op.is_loop())) return true;
  return false;
}

}  // namespace

std::vector<Flow> control_flows(const ir::Function& function) {
  std::vector<Flow> flows;
  collect_flows(function.body, nullptr, nullptr, flows);
  return flows;
}

bool may_jump_out(const ir::Op& op) { return jumps(op, false); }

Dataflow::Dataflow(const ir::Function& function) : function_(function), entries_(function) {
  index(function.body, nullptr);
}

void Dataflow::index(const ir::Block& block, const ir::Op* owner) {
  owners_[&block] = owner;
  for (const Value argument : block.arguments) entries_[argument].block = &block;
  for (const ir::Op& op : block.ops) {
    blocks_[&op] = &block;
    for (const Value operand : op.operands)
      if (operand) entries_[operand].users.push_back(&op);
    for (const Value result : op.results) entries_[result] = {&op, &block, {}};
    for (const ir::Block& region : op.regions) index(region, &op);
  }
}

const ir::Op* Dataflow::ancestor_in(const ir::Block* block, const ir::Op& op) const {
  const ir::Op* ancestor = &op;
  while (ancestor && block_of(*ancestor) != block) ancestor = owner(block_of(*ancestor));
  return ancestor;
}

int Dataflow::loop_depth(const ir::Block* block) const {
  const ir::Op* op = owner(block);
  return op ? loop_depth(block_of(*op)) + op->is_loop() : 0;
}

Value Dataflow::without_assumptions(Value value) const {
  while (definition(value) && definition(value)->code == Opcode::Assume)
    value = definition(value)->operands[0];
  return value;
}

std::optional<uint64_t> Dataflow::splat(Value value) const {
  const ir::Op* op = definition(without_assumptions(value));
  if (!op || op->code != Opcode::Constant) return std::nullopt;
  const ir::Integers& values = op->attrs.integers(ir::Attr::Values);
  return values.size() == 1 ? std::optional<uint64_t>(values[0]) : std::nullopt;
}

std::optional<size_t> Dataflow::grid_axis(ir::Value value) const {
  value = without_assumptions(value);
  const ir::Op* op = definition(value);
  if (!op || op->code != ir::Opcode::BlockId) return std::nullopt;
  return std::ranges::find(op->results, value) - op->results.begin();
}

std::optional<size_t> Dataflow::parameter(Value value) const {
  const std::vector<Value>& parameters = function_.body.arguments;
  const auto found = std::ranges::find(parameters, without_assumptions(value));
  return found == parameters.end() ? std::nullopt : std::optional<size_t>(found - parameters.begin());
}

}  // namespace anytile::analysis
