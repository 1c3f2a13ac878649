#include "cpu/segments.h"

#include <algorithm>

#include "support/support.h"

namespace anytile::codegen::cpu {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

Segments::Segments(const analysis::Dataflow& dataflow)
    : dataflow_(dataflow),
      facts_(dataflow.function(),
             [this](const Op& op, const auto& known, auto& result) { hope(op, known, result); }),
      rests_on_hope_(dataflow.function()) {
  std::multimap<Value, Value> flows;
  for (const analysis::Flow& flow : analysis::control_flows(dataflow.function()))
    flows.emplace(flow.from, flow.to);
  std::vector<Value> work;
  for (const auto& [op, run] : hoped_) work.push_back(op->result());
  while (!work.empty()) {
    const Value value = work.back();
    work.pop_back();
    if (std::exchange(rests_on_hope_[value], true)) continue;
    for (auto [flow, end] = flows.equal_range(value); flow != end; ++flow) work.push_back(flow->second);
    for (const Op* user : dataflow.users(value)) {
      if (user->code == Opcode::For && contains(user->deciding_operands(), value))
        work.push_back(user->body().arguments[0]);
      if (user->family() <= ir::Family::Pure && user->regions.empty())
        work.insert(work.end(), user->results.begin(), user->results.end());
    }
  }
}

void Segments::hope(const Op& op, const analysis::IndexFacts& known, analysis::TileFacts& result) {
  const ir::Type& type = dataflow_.function().type(op.result());
  if (!op.is_arithmetic() || !type.element.is_integer() || ir::bit_width(type.scalar()) < 32 ||
      type.size() == 1)
    return;
  const size_t axis = last_axis(type.shape);
  if (op.code == Opcode::Select && is_floored_remainder(op)) result = known[op.operands[2]];
  const bool divides =
      op.code == Opcode::RemI || (op.code == Opcode::DivI && op.rounding() != ir::Rounding::Up);
  const int64_t run = divides ? std::min(known[op.operands[0]].axes[axis].contiguity,
                                         known[op.operands[1]].axes[axis].constancy)
                              : result.axes[axis].contiguity;
  const bool may_wrap = (op.code == Opcode::AddI || op.code == Opcode::SubI) && result.lowest < 0;
  if (run == 1 || !(divides || may_wrap)) return;
  int64_t& shortest = hoped_.try_emplace(&op, run).first->second;
  shortest = std::min(shortest, run);
  result.lowest = std::max<int64_t>(result.lowest, 0);
  result.highest = std::max(result.highest, result.lowest);
  if (op.code == Opcode::RemI) result.axes[axis] = {run, result.divisibility};
  if (op.code == Opcode::DivI) result.axes[axis] = {1, result.divisibility, run, run};
}

/// Python's `x % n` adds n to the remainder where their signs differ, and within a segment they do not.
bool Segments::is_floored_remainder(const Op& select) const {
  const Op *remainder = dataflow_.definition(select.operands[2]),
           *test = dataflow_.definition(select.operands[0]);
  if (!remainder || remainder->code != Opcode::RemI || !is_hoped_for(*remainder)) return false;
  if (test && test->code == Opcode::AndI) test = dataflow_.definition(test->operands[0]);
  const auto is_negative = [&](Value condition, Value number) {
    const Op* op = dataflow_.definition(condition);
    return op && op->code == Opcode::CmpI &&
           op->attrs.get<ir::Predicate>(ir::Attr::Predicate) == ir::Predicate::Less &&
           op->operands[0] == number && dataflow_.splat(op->operands[1]) == 0;
  };
  return test && test->code == Opcode::XorI && is_negative(test->operands[0], remainder->result()) &&
         is_negative(test->operands[1], remainder->operands[1]);
}

bool Segments::only_addresses(const Op& op) const {
  std::set<Value> seen;
  const std::function<bool(Value)> holds_for = [&](Value value) {
    return !seen.insert(value).second || std::ranges::all_of(dataflow_.users(value), [&](const Op* user) {
      if (user->code != Opcode::LoadPtr && user->code != Opcode::StorePtr)
        return (user->is_elementwise() || user->family() == ir::Family::Rearrange) &&
               holds_for(user->result());
      const Value pointers = user->operands[0];
      return (value == pointers || value == analysis::access_mask(*user)) &&
             facts_[pointers].axes[last_axis(dataflow_.function().type(pointers).shape)].contiguity > 1;
    });
  };
  return is_hoped_for(op) && holds_for(op.result());
}

template <typename Test>
bool Segments::for_each_hope(const Tiles& tiles, Value value, const Coordinates& at,
                             std::optional<size_t> axis, std::set<std::pair<Value, Coordinates>>& seen,
                             const Test& test) const {
  const ir::Type& type = dataflow_.function().type(value);
  const Op* op = dataflow_.definition(value);
  if (!rests_on_hope_[value] || !seen.emplace(value, at).second) return true;
  if (!op || (!op->is_elementwise() && op->family() != ir::Family::Rearrange)) return false;
  if (is_hoped_for(*op)) {
    if (axis && axis != last_axis(type.shape)) return false;
    test(*op, at, axis.has_value());
  }
  if (op->is_elementwise())
    return std::ranges::all_of(
        op->operands, [&](Value operand) { return for_each_hope(tiles, operand, at, axis, seen, test); });
  const ir::Shape& from = dataflow_.function().type(op->operands[0]).shape;
  if (axis && op->code == Opcode::Broadcast && from[*axis] == 1) axis.reset();
  if (axis && op->code != Opcode::Broadcast) {
    const std::vector<std::optional<size_t>> moved = tiles.moved_axes(*op);
    axis = std::ranges::find(moved, axis) - moved.begin();
    if (axis == moved.size()) return false;
  }
  return for_each_hope(tiles, op->operands[0], tiles.source_coordinates(*op, at), axis, seen, test);
}

bool Segments::can_test(const Tiles& tiles, Value value, size_t axis) const {
  const ir::Shape& shape = dataflow_.function().type(value).shape;
  Coordinates at;
  for (size_t i = 0; i < shape.size(); ++i) at.push_back(format("x{}", i));
  std::set<std::pair<Value, Coordinates>> seen;
  return for_each_hope(tiles, value, at, axis, seen, [](auto&&...) {});
}

Expr Segments::length_from(Code& out, Tiles& tiles, std::span<const Value> values, const Coordinates& at,
                           size_t axis, Expr most) const {
  std::set<std::pair<Value, Coordinates>> seen;
  for (const Value value : values)
    for_each_hope(tiles, value, at, axis, seen, [&](const Op& op, const Coordinates& own, bool varies) {
      const ir::Scalar scalar = out.type(op.result()).scalar();
      const bool divides = op.code == Opcode::RemI || op.code == Opcode::DivI;
      const Expr x = as_signed(scalar, tiles.element(divides ? op.operands[0] : op.result(), own)),
                 n = divides ? as_signed(scalar, tiles.element(op.operands[1], own)) : "1";
      Expr room = most;
      const ir::Shape& shape = out.type(op.result()).shape;
      if (const int64_t run = hoped_.at(&op); varies && run < shape[last_axis(shape)])
        room = format("at_lesser({0}, {1} - ({2}) % {1})", room, run, own[last_axis(shape)]);
      if (varies)
        room = format("at_lesser({} - 1, {} - {}) + 1", room, low_bits(ir::bit_width(scalar) - 1), x);
      if (varies && divides) room = format("at_lesser({0}, {2} - {1} % {2})", room, x, n);
      most = out.let("i64", "length", format("{} >= 0 && {} > 0 ? {} : 1", x, n, room));
    });
  return most;
}

}  // namespace anytile::codegen::cpu
