#include <set>
#include <utility>

#include "analysis/dataflow.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

class Liveness {
 public:
  Liveness(const ir::Function& function, const std::function<bool(const Op&)>& is_root)
      : dataflow_(function), sources_(function), live_(function) {
    for (const analysis::Flow& flow : analysis::control_flows(function))
      sources_[flow.to].push_back(flow.from);
    ir::walk(function.body, [&](const Op& op) {
      // A `loop` may be waiting for another tile block, and a jump out of a branch affects the control flow
      // around it.
      const bool steers = op.code == Opcode::Loop || (op.code == Opcode::If && analysis::may_jump_out(op));
      if (steers || is_root(op)) keep(op);
    });
    while (!work_.empty()) {
      const Value value = work_.back();
      work_.pop_back();
      if (const Op* op = dataflow_.definition(value)) keep(*op);
      for (const Value source : sources_[value]) mark(source);
    }
  }

  bool is_live(Value value) const { return live_[value]; }
  bool is_kept(const Op& op) const { return op.family() == ir::Family::Terminator || kept_.contains(&op); }

 private:
  void mark(Value value) {
    if (value && !std::exchange(live_[value], true)) work_.push_back(value);
  }

  void keep(const Op& op) {
    if (!kept_.insert(&op).second) return;
    if (const Op* owner = dataflow_.owner(dataflow_.block_of(op))) keep(*owner);
    const bool is_control = op.family() == ir::Family::Control;
    for (const Value operand : op.deciding_operands()) mark(operand);
    if (!is_control && !op.regions.empty() && op.body().ops.back().code == Opcode::Yield)
      for (const Value value : op.body().ops.back().operands) mark(value);
  }

  analysis::Dataflow dataflow_;
  ir::ValueMap<std::vector<Value>> sources_;
  ir::ValueMap<bool> live_;
  std::set<const Op*> kept_;
  std::vector<Value> work_;
};

/// The last of `values` are handed to `receivers`. Erases those whose receiver is dead.
void drop_dead(std::vector<Value>& values, std::span<const Value> receivers, const Liveness& liveness) {
  std::vector<Value> kept(values.begin(), values.end() - std::ssize(receivers));
  const size_t first = kept.size();
  for (size_t i = 0; i < receivers.size(); ++i)
    if (liveness.is_live(receivers[i])) kept.push_back(values[first + i]);
  values = std::move(kept);
}

void sweep(ir::Block& block, const Op* parent, const Op* loop, const Liveness& liveness) {
  std::vector<Op> kept;
  for (Op& op : block.ops) {
    if (!liveness.is_kept(op)) continue;
    for (ir::Block& region : op.regions) sweep(region, &op, op.is_loop() ? &op : loop, liveness);
    if (op.code == Opcode::Continue && loop) drop_dead(op.operands, loop->carried(), liveness);
    if (op.code == Opcode::Break && loop) drop_dead(op.operands, loop->results, liveness);
    if (op.code == Opcode::Yield && parent && parent->code == Opcode::If)
      drop_dead(op.operands, parent->results, liveness);
    if (op.family() == ir::Family::Control)
      drop_dead(op.results, op.code == Opcode::For ? op.carried() : op.results, liveness);
    if (op.is_loop()) {
      drop_dead(op.operands, op.carried(), liveness);
      drop_dead(op.regions[0].arguments, op.carried(), liveness);
    }
    kept.push_back(std::move(op));
  }
  block.ops = std::move(kept);
}

}  // namespace

void slice(ir::Function& function, const std::function<bool(const Op&)>& is_root) {
  sweep(function.body, nullptr, nullptr, Liveness(function, is_root));
}

void remove_dead_code(ir::Function& function) {
  slice(function, [](const Op& op) {
    return op.family() == ir::Family::Write || op.family() == ir::Family::Effect || op.is_atomic();
  });
}

}  // namespace anytile::transform
