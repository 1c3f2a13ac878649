#include "transform/launch_facts.h"

#include <algorithm>
#include <array>
#include <set>

#include "analysis/dataflow.h"
#include "analysis/views.h"
#include "support/support.h"
#include "transform/editor.h"
#include "transform/front_end.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

using analysis::Interval;
using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr char kYes = 'y', kNo = 'n', kPositive = 'p';
/// The largest GPUs have about as many multiprocessors.
constexpr int64_t kFewBlocks = 160;

/// Below this, adding the positions within any tile cannot overflow.
int64_t safe_limit(ir::Scalar integer) { return Interval::of_any(integer).highest / 2 + 1; }

bool is_integer_tile(const ir::Type& type) { return type.is_tile() && type.element.is_integer(); }

/// The integers and pointers that the addresses and masks of accesses, or the bounds of loops, are made from.
std::set<Value> addressing_values(const analysis::Dataflow& dataflow) {
  std::vector<Value> work;
  ir::walk(dataflow.function().body, [&](const Op& op) {
    if (op.is_access()) work.insert(work.end(), {analysis::accessed_location(op), analysis::access_mask(op)});
    if (op.code == Opcode::For) work.push_back(op.body().arguments[0]);
  });
  std::set<Value> found;
  while (!work.empty()) {
    const Value value = work.back();
    work.pop_back();
    if (!value || dataflow.function().type(value).element.is_float() || !found.insert(value).second) continue;
    const Op* op =
        dataflow.definition(value) ? dataflow.definition(value) : dataflow.owner(dataflow.block_of(value));
    if (op && !op->is_access()) work.insert(work.end(), op->operands.begin(), op->operands.end());
  }
  return found;
}

Interval counter_interval(Interval lower, Interval upper, Interval step) {
  if (upper.highest <= lower.lowest) return {lower.lowest, lower.lowest};  // The loop never runs.
  const auto span = static_cast<uint64_t>(upper.highest - 1) - lower.lowest;
  const bool has_known_steps = lower.is_single() && step.is_single() && step.lowest > 0;
  return {lower.lowest, upper.highest - 1 - static_cast<int64_t>(has_known_steps ? span % step.lowest : 0)};
}

/// Puts the body of each loop that has one of these counters in the loop's place. Its arguments and results
/// become copies, which `construct_ssa` removes.
void inline_loops(ir::Block& block, const std::set<Value>& counters) {
  for (Op& op : std::exchange(block.ops, {})) {
    if (op.code != Opcode::For || !counters.contains(op.body().arguments[0])) {
      block.ops.push_back(std::move(op));
      continue;
    }
    std::vector<Op>& body = op.regions[0].ops;
    block.ops.push_back(assignment(op.body().arguments[0], op.operands[0]));
    for (size_t i = 0; i < op.results.size(); ++i)
      block.ops.push_back(assignment(op.carried()[i], op.list()[i]));
    std::move(body.begin(), body.end() - 1, std::back_inserter(block.ops));
    for (size_t i = 0; i < op.results.size(); ++i)
      block.ops.push_back(assignment(op.results[i], body.back().operands[i]));
  }
}

/// Gives the name `value` to an assumption about it, so that its users need no change.
void assume_about(Value value, ir::Attributes facts, const analysis::Dataflow& dataflow, Editor& editor,
                  ir::Function& function) {
  const Op* definition = dataflow.definition(value);
  auto& block = const_cast<ir::Block&>(*dataflow.block_of(value));
  const Value bare = function.new_value(function.type(value));
  std::ranges::replace(definition ? Editor::modify(*definition).results : block.arguments, value, bare);
  Rewriter out = definition ? editor.after(*definition) : editor.before(block.ops.front());
  out.make(Opcode::Assume, {bare}, function.type(value), std::move(facts));
  out.last().results = {value};
}

}  // namespace

LaunchQuestions::LaunchQuestions(ir::Function kernel) : kernel_(std::move(kernel)) {
  kernel_.attrs.erase(Attr::LaunchFacts);
  // Then what a loop advances depends on its counter alone.
  rewrite_inductions(kernel_);
  simplify(kernel_);
  remove_dead_code(kernel_);
  ask();
}

void LaunchQuestions::ask() {
  const analysis::Dataflow dataflow(kernel_);
  const std::set<Value> addressing = addressing_values(dataflow);
  std::set<Value> known;  // To the host.
  const auto add_step = [&](Step step) {
    if (!addressing.contains(step.result) || !is_integer_tile(kernel_.type(step.result))) return;
    known.insert(step.result);
    steps_.push_back(step);
  };
  const auto are_known = [&](std::span<const Value> values) {
    return std::ranges::all_of(values, [&](Value value) { return known.contains(value); });
  };
  for (size_t i = 0; i < kernel_.body.arguments.size(); ++i) {
    const Value parameter = kernel_.body.arguments[i];
    add_step({parameter, nullptr, i});
    if (kernel_.type(parameter).element.is_pointer) questions_.push_back({Kind::SmallArray, parameter});
  }
  ir::walk(kernel_.body, [&](const Op& op) {
    if (op.code == Opcode::For && are_known(op.deciding_operands()) &&
        !op.attrs.flag(Attr::UnsignedCompare)) {
      add_step({op.body().arguments[0], &op});
      const std::vector<Op>& body = op.body().ops;
      if (body.back().code == Opcode::Continue &&
          std::none_of(body.begin(), body.end() - 1, analysis::may_jump_out))
        questions_.push_back({Kind::SingleTrip, {}, &op});
    }
    const bool is_source = op.code == Opcode::BlockId || op.code == Opcode::GridSize ||
                           op.code == Opcode::Iota ||
                           (op.code == Opcode::Constant && dataflow.splat(op.result()));
    if (is_source || ((op.is_arithmetic() || op.family() == ir::Family::Rearrange) && are_known(op.operands)))
      for (size_t i = 0; i < op.results.size(); ++i) add_step({op.results[i], &op, i});
    if (op.results.empty() || !addressing.contains(op.result()) || kernel_.type(op.result()).size() == 1)
      return;
    if (op.code == Opcode::RemI && are_known(op.operands)) questions_.push_back({Kind::Remainder, {}, &op});
    if (op.code == Opcode::Select && known.contains(op.operands[0]))
      questions_.push_back({Kind::Selection, {}, &op});
  });
  const auto is_loop_with_loads = [](const Op& op) {
    return op.is_loop() && has_op(op.body(), Opcode::LoadPtr);
  };
  if (has_op(kernel_.body, is_loop_with_loads) && !has_op(kernel_.body, Opcode::MmaF) &&
      !has_op(kernel_.body, Opcode::MmaI))
    questions_.push_back({Kind::FewBlocks});
  // The compiler carries signs on from the scalars that tiles, and what the host cannot know, are made of.
  const std::function<bool(Value)> is_needed = [&](Value value) {
    return std::ranges::any_of(dataflow.users(value), [&](const Op* user) {
      if (user->results.empty() || !addressing.contains(user->result()) || user->code == Opcode::Offset)
        return false;
      const bool passes_on = user->code == Opcode::ExtI || user->code == Opcode::Assume;
      return passes_on ? is_needed(user->result())
                       : !known.contains(user->result()) || kernel_.type(user->result()).rank() > 0;
    });
  };
  for (const auto& [value, op, index] : steps_) {
    const ir::Type& type = kernel_.type(value);
    const bool is_implied =
        op && (op->code == Opcode::Constant || op->code == Opcode::ExtI || op->code == Opcode::Assume);
    if (type.rank() == 0 && ir::bit_width(type.scalar()) >= 32 && !is_implied && is_needed(value))
      questions_.push_back({Kind::Sign, value});
  }
}

Interval LaunchQuestions::evaluate(const Step& step, const Intervals& known, ir::Arguments words,
                                   const ir::Grid& grid) const {
  const ir::Type& type = kernel_.type(step.result);
  const auto single = [&](uint64_t bits) {
    const int64_t number = sign_extend(bits, ir::bit_width(type.scalar()));
    return Interval{number, number};
  };
  const auto below = [&](int64_t end) {
    const Interval any = Interval::of_any(type.scalar());
    return end - 1 <= any.highest ? Interval{0, std::max<int64_t>(end - 1, 0)} : any;
  };
  if (!step.op) return single(words[step.index]);
  const Op& op = *step.op;
  std::array<Interval, 3> operands;
  const size_t count = std::min(op.operands.size(), operands.size());
  for (size_t i = 0; i < count; ++i) operands[i] = known[op.operands[i].id];
  switch (op.code) {
    case Opcode::BlockId: return below(grid[step.index]);
    case Opcode::GridSize: return single(grid[step.index]);
    case Opcode::Iota: return below(type.size());
    case Opcode::Constant: return single(op.attrs.integers(Attr::Values)[0]);
    case Opcode::For: return counter_interval(operands[0], operands[1], operands[2]);
    default:
      return op.is_elementwise() ? analysis::interval_of(kernel_, op, {operands.data(), count}) : operands[0];
  }
}

char LaunchQuestions::answer_to(const Question& question, const Intervals& known,
                                const ir::Grid& grid) const {
  if (question.kind == Kind::FewBlocks) return ir::block_count(grid) <= kFewBlocks ? kYes : kNo;
  const auto operand = [&](size_t i) { return known[question.op->operands[i].id]; };
  if (question.kind == Kind::Sign) {
    const auto [lowest, highest] = known[question.value.id];
    if (lowest < 0 || highest > safe_limit(kernel_.type(question.value).scalar())) return kNo;
    return lowest > 0 ? kPositive : kYes;
  }
  if (question.kind == Kind::Selection) return operand(0).highest < 0 ? kYes : kNo;
  const bool is_below = operand(0).lowest >= 0 && operand(0).highest < operand(1).lowest;
  if (question.kind == Kind::Remainder) return is_below ? kYes : kNo;
  return is_below && operand(1).highest - operand(0).lowest <= operand(2).lowest ? kYes : kNo;
}

void LaunchQuestions::answer(const ir::Signature& signature, ir::Arguments words, const ir::Grid& grid,
                             std::string& answers) const {
  thread_local Intervals known;  // Reused, so that a launch allocates nothing.
  known.resize(std::max(known.size(), kernel_.types.size()));
  for (const Step& step : steps_) known[step.result.id] = evaluate(step, known, words, grid);
  const auto is_small = [&](Value parameter) {
    return std::ranges::any_of(signature.arrays, [&](const ir::ArrayParameter& array) {
      return !array.list && kernel_.body.arguments[array.pointer] == parameter &&
             ir::ArrayLayout(array, words).range().size() / ir::byte_size(kernel_.type(parameter).scalar()) <=
                 INT32_MAX;
    });
  };
  for (const Question& question : questions_)
    answers += question.kind != Kind::SmallArray ? answer_to(question, known, grid)
               : is_small(question.value)        ? kYes
                                                 : kNo;
}

ir::Function LaunchQuestions::specialised(std::string_view answers) && {
  if (answers.size() != questions_.size())
    fail("the launch_facts of kernel '{}' are another kernel's", kernel_.name);
  std::set<Value> single_trips;  // By their counters, since operations move.
  {
    const analysis::Dataflow dataflow(kernel_);
    Editor editor(kernel_);
    for (size_t i = 0; i < answers.size(); ++i) {
      const auto& [kind, value, op] = questions_[i];
      if (answers[i] == kNo) continue;
      if (kind == Kind::SmallArray)
        assume_about(value, {{Attr::InSmallArray, 1}}, dataflow, editor, kernel_);
      else if (kind == Kind::Sign)
        assume_about(
            value,
            {{Attr::Lower, answers[i] == kPositive}, {Attr::Upper, safe_limit(kernel_.type(value).scalar())}},
            dataflow, editor, kernel_);
      else if (kind == Kind::FewBlocks)
        kernel_.attrs.set(Attr::HasFewBlocks, 1);
      else if (kind != Kind::SingleTrip)
        editor.replace_uses(op->result(), op->operands[kind == Kind::Selection]);
    }
    for (size_t i = 0; i < answers.size(); ++i)
      if (questions_[i].kind == Kind::SingleTrip && answers[i] == kYes)
        single_trips.insert(questions_[i].op->body().arguments[0]);
    editor.apply();
  }
  for_each_block(kernel_.body, [&](ir::Block& block) { inline_loops(block, single_trips); });
  if (!single_trips.empty()) construct_ssa(kernel_);
  return std::move(kernel_);
}

void use_launch_facts(ir::Function& function) {
  if (!function.attrs.has(Attr::LaunchFacts)) return;
  const std::string answers = function.attrs.text(Attr::LaunchFacts);
  function = LaunchQuestions(std::move(function)).specialised(answers);
}

}  // namespace anytile::transform
