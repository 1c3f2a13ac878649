// Replaces the integers and pointers that a `for` loop only advances by their closed form:
//
//   for i in range(n):            for i in range(n):
//     load(p)               ->      load(p0 + i * step)
//     p += step                   p = p0 + n * step
//
// An iteration's addresses then depend on the counter alone, so they need no registers between iterations,
// and can be computed ahead of time. Both forms wrap alike, because arithmetic is modulo 2^width.
#include <map>
#include <set>

#include "analysis/dataflow.h"
#include "support/support.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

/// One `addi`, `subi` or `offset` of each iteration.
struct Advance {
  Opcode code;
  Value step;
};

struct Induction {
  size_t slot;  ///< Among the values that the loop carries.
  std::vector<Advance> advances;
};

/// The operations directly in a loop's body, and which of their results are the same in every iteration.
class LoopBody {
 public:
  explicit LoopBody(const ir::Block& body) : varying_(body.arguments.begin(), body.arguments.end()) {
    for (const Op& op : body.ops) {
      const bool is_invariant =
          (op.is_elementwise() || op.family() == ir::Family::Rearrange || op.code == Opcode::Constant ||
           op.code == Opcode::Iota || op.code == Opcode::BlockId || op.code == Opcode::GridSize) &&
          std::ranges::none_of(op.operands, [&](Value operand) { return varying_.contains(operand); });
      for (const Value result : op.results) definitions_[result] = &op;
      if (!is_invariant) varying_.insert(op.results.begin(), op.results.end());
    }
  }

  /// The advances that lead from `carried` to `next`. Empty unless all of them are by invariant steps.
  std::vector<Advance> advances(Value carried, Value next) const {
    std::vector<Advance> found;
    while (next != carried) {
      if (!definitions_.contains(next)) return {};
      const Op& op = *definitions_.at(next);
      if (op.code == Opcode::Assume) {
        next = op.operands[0];
        continue;
      }
      if (op.code != Opcode::AddI && op.code != Opcode::SubI && op.code != Opcode::Offset) return {};
      const bool step_is_first = op.code == Opcode::AddI && !varying_.contains(op.operands[0]);
      const Value step = op.operands[step_is_first ? 0 : 1];
      if (varying_.contains(step)) return {};
      found.push_back({op.code, step});
      next = op.operands[step_is_first ? 1 : 0];
    }
    return found;
  }

  /// Recomputes an invariant value ahead of the loop, with the rewriter `before`.
  Value hoisted(Value value, Rewriter& before) {
    if (!definitions_.contains(value)) return value;
    if (hoisted_.contains(value)) return hoisted_.at(value);
    const Op& op = *definitions_.at(value);
    std::vector<Value> operands;
    for (const Value operand : op.operands) operands.push_back(hoisted(operand, before));
    // An `assume` is not hoisted, since it need not hold if the loop never runs.
    if (op.code == Opcode::Assume) return hoisted_[value] = operands[0];
    const std::vector<Value> copies =
        before.add(op.code, operands, std::vector(op.results.size(), before.type(value)), op.attrs);
    for (size_t i = 0; i < copies.size(); ++i) hoisted_[op.results[i]] = copies[i];
    return hoisted_.at(value);
  }

 private:
  std::set<Value> varying_;
  std::map<Value, const Op*> definitions_;
  std::map<Value, Value> hoisted_;
};

/// How many whole steps of the loop lie between its lower bound and `position`, as an unsigned integer.
Value steps_to(Value position, const Op& loop, Rewriter& out) {
  return out.binary(Opcode::DivI, out.binary(Opcode::SubI, position, loop.operands[0]), loop.operands[2],
                    {{Attr::Rounding, static_cast<int64_t>(ir::Rounding::Zero)}});
}

Value trip_count(const Op& loop, Rewriter& out) {
  const Scalar scalar = out.type(loop.operands[0]).scalar();
  const Value zero = out.constant(scalar, 0), one = out.constant(scalar, 1);
  const ir::Attributes less{{Attr::Predicate, static_cast<int64_t>(ir::Predicate::Less)},
                            {Attr::Signed, !loop.attrs.flag(Attr::UnsignedCompare)}};
  const Value has_range = out.binary(Opcode::CmpI, loop.operands[0], loop.operands[1], less);
  const Value runs =
      out.binary(Opcode::AndI, has_range, out.binary(Opcode::CmpI, zero, loop.operands[2], less));
  const Value last = steps_to(out.binary(Opcode::SubI, loop.operands[1], one), loop, out);
  return out.select(runs, out.binary(Opcode::AddI, last, one), zero);
}

/// Defines `value` as the induction after `count` iterations.
void define(Value value, Value initial, const Induction& induction, Value count, Rewriter& out) {
  // Each offset of a pointer is sign-extended by itself, so their sum needs 64 bits.
  const Scalar scalar = out.type(value).element.is_pointer ? Scalar::I64 : out.type(value).scalar();
  const Value times = out.resize(count, scalar, false);
  for (const Advance& advance : induction.advances)
    initial = out.binary(advance.code, initial,
                         out.binary(Opcode::MulI, out.resize(advance.step, scalar, true), times));
  out.replace_results_of({Opcode::AddI, {}, {value}});
}

/// Adds `loop` to `block`, without its inductions.
void add_loop(ir::Function& function, Op loop, ir::Block& block) {
  ir::Block& body = loop.regions[0];
  // An iteration that leaves early would skip its advance.
  const bool is_straight = body.ops.back().code == Opcode::Continue &&
                           std::none_of(body.ops.begin(), body.ops.end() - 1, analysis::may_jump_out);
  LoopBody analysis(body);
  Rewriter outside(function, block);
  outside.set_location(loop.location);
  std::vector<Induction> inductions;
  for (size_t slot = 0; is_straight && slot < loop.results.size(); ++slot) {
    Induction induction{slot, analysis.advances(loop.carried()[slot], body.ops.back().operands[slot])};
    for (Advance& advance : induction.advances) advance.step = analysis.hoisted(advance.step, outside);
    if (!induction.advances.empty()) inductions.push_back(std::move(induction));
  }
  if (inductions.empty()) return block.ops.push_back(std::move(loop));

  ir::Block start;
  Rewriter inside(function, start);
  inside.set_location(loop.location);
  const Value iteration = steps_to(body.arguments[0], loop, inside), trips = trip_count(loop, outside);
  for (const Induction& induction : inductions) {
    define(loop.carried()[induction.slot], loop.list()[induction.slot], induction, iteration, inside);
    define(loop.results[induction.slot], loop.list()[induction.slot], induction, trips, outside);
  }
  for (auto induction = inductions.rbegin(); induction != inductions.rend(); ++induction) {
    const auto from_end = static_cast<int64_t>(loop.results.size() - induction->slot);
    for (std::vector<Value>* values :
         {&loop.operands, &loop.results, &body.arguments, &body.ops.back().operands})
      values->erase(values->end() - from_end);
  }
  body.ops.insert(body.ops.begin(), start.ops.begin(), start.ops.end());
  block.ops.push_back(std::move(loop));
}

/// Inner loops come first, because the closed form of one may be an advance of the loop around it.
void rewrite_block(ir::Function& function, ir::Block& block) {
  for (Op& op : std::exchange(block.ops, {})) {
    for (ir::Block& region : op.regions) rewrite_block(function, region);
    if (op.code == Opcode::For)
      add_loop(function, std::move(op), block);
    else
      block.ops.push_back(std::move(op));
  }
}

}  // namespace

void rewrite_inductions(ir::Function& function) { rewrite_block(function, function.body); }

}  // namespace anytile::transform
