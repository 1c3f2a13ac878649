#include "analysis/index_facts.h"

#include "analysis/index_rules.h"
#include "support/support.h"

namespace anytile::analysis {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

/// A loop nest is revisited until the facts of its carried values converge. To keep the time linear, a value
/// that still changes after kPatientVisits loses its facts, and after kMostVisits they all do.
constexpr int kPatientVisits = 4, kMostVisits = 8;

/// Follows the control flow. A value that a loop carries starts with the facts of its initial value, and
/// loses those that an iteration does not preserve.
class Analysis {
 public:
  Analysis(const ir::Function& function, ir::ValueMap<TileFacts>& facts,
           std::function<void(const Op&)> refine)
      : function_(function),
        dataflow_(function),
        facts_(facts),
        refine_(std::move(refine)),
        is_reached_(function) {}

  /// `parent` owns the IR block, and `loop` is the innermost loop around it. Either may be null.
  void visit(const ir::Block& block, const Op* parent, const Op* loop) {
    for (const Op& op : block.ops) {
      if (op.code == Opcode::For || op.code == Opcode::Loop) {
        visits_ > 0 ? visit_loop(op) : visit_loop_nest(op);
      } else if (op.code == Opcode::Continue && loop) {
        carry(op.operands, *loop);
      } else if (op.code == Opcode::Break && loop) {
        merge(op.operands, loop->results);
      } else if (op.code == Opcode::Yield && parent && parent->code == Opcode::If) {
        merge(op.operands, parent->results);
      } else if (op.regions.empty()) {
        for (size_t i = 0; i < op.results.size(); ++i)
          facts_[op.results[i]] = infer_facts(dataflow_, facts_, op, i);
        refine_(op);
      } else {
        for (const Value result : op.results) is_reached_[result] = false;
        for (const ir::Block& region : op.regions) visit(region, &op, op.is_loop() ? nullptr : loop);
      }
    }
  }

 private:
  void visit_loop_nest(const Op& loop) {
    do {
      ++visits_;
      has_changed_ = false;
      visit_loop(loop);
    } while (has_changed_);
    visits_ = 0;
  }

  void visit_loop(const Op& loop) {
    for (const Value result : loop.results) is_reached_[result] = false;
    if (loop.code == Opcode::For) visit_counter(loop);
    carry(loop.list(), loop);
    visit(loop.body(), &loop, &loop);
    if (loop.code == Opcode::For) merge(loop.carried(), loop.results);
  }

  /// The counter never wraps, since the loop ends at its upper bound.
  void visit_counter(const Op& loop) {
    const TileFacts &lower = facts_[loop.operands[0]], &upper = facts_[loop.operands[1]];
    const Value counter = loop.body().arguments[0];
    TileFacts& facts = facts_[counter] = unknown_facts(function_.type(counter));
    facts.divisibility = std::min(lower.divisibility, facts_[loop.operands[2]].divisibility);
    const bool is_unsigned = loop.attrs.flag(ir::Attr::UnsignedCompare);
    if (lower.lowest < upper.highest && (!is_unsigned || upper.lowest >= 0)) {
      facts.lowest = is_unsigned ? std::max(lower.lowest, int64_t{0}) : lower.lowest;
      facts.highest = std::max(facts.lowest, upper.highest - 1);
    }
    close(facts, function_.type(counter));
  }

  void merge(std::span<const Value> from, std::span<const Value> to) {
    for (size_t i = 0; i < to.size(); ++i)
      facts_[to[i]] =
          std::exchange(is_reached_[to[i]], true) ? join(facts_[to[i]], facts_[from[i]]) : facts_[from[i]];
  }

  void carry(std::span<const Value> from, const Op& loop) {
    for (size_t i = 0; i < from.size(); ++i) {
      const Value to = loop.carried()[i];
      if (!function_.type(to).is_tile()) continue;
      TileFacts& facts = facts_[to];
      if (!std::exchange(is_reached_[to], true)) facts = facts_[from[i]];
      TileFacts next = join(facts, facts_[from[i]]);
      if (next == facts && visits_ < kMostVisits) continue;
      // Widening: a bound that moves once may move in every iteration.
      const TileFacts unknown = unknown_facts(function_.type(to));
      if (next.lowest < facts.lowest) next.lowest = unknown.lowest;
      if (next.highest > facts.highest) next.highest = unknown.highest;
      if (visits_ > kPatientVisits) next = unknown;
      has_changed_ |= next != facts;
      facts = std::move(next);
    }
  }

  const ir::Function& function_;
  const Dataflow dataflow_;
  ir::ValueMap<TileFacts>& facts_;
  const std::function<void(const Op&)> refine_;
  ir::ValueMap<bool> is_reached_;  ///< Whether control flow has handed the value anything yet.
  int visits_ = 0;                 ///< Of the current loop nest; 0 outside loops.
  bool has_changed_ = false;
};

}  // namespace

int64_t TileFacts::divisibility_at(size_t axis, int64_t run) const {
  const AxisFacts& along = axes[axis];
  return std::max(divisibility,
                  run >= along.contiguity ? along.divisibility : std::min(along.divisibility, run * step));
}

IndexFacts::IndexFacts(const ir::Function& function, const Refine& refine) : facts_(function) {
  for (uint32_t id = 0; id < function.types.size(); ++id) facts_[{id}] = unknown_facts(function.types[id]);
  Analysis(function, facts_, [&](const Op& op) {
    if (refine && !op.results.empty()) refine(op, *this, facts_[op.result()]);
  }).visit(function.body, nullptr, nullptr);
}

int64_t IndexFacts::divisibility(Dimension dimension) const {
  return dimension.value ? facts_[dimension.value].divisibility : divisibility_of(dimension.constant);
}

}  // namespace anytile::analysis
