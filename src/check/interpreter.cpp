// Control flow. Each tile block has its own stack of regions, so that one that waits can be suspended.
#include "check/interpreter.h"

#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Reason = Pause::Reason;

constexpr int64_t kIterationsInARow = 1024;

/// Whether `branch` only decides how long a loop waits, as in taking a lock.
bool only_waits(const Context& context, const Op& branch) {
  const Op* loop = context.dataflow.owner(context.dataflow.block_of(branch));
  if (!loop || loop->code != Opcode::Loop) return false;
  bool waits = std::ranges::all_of(loop->results,
                                   [&](Value value) { return context.function.type(value).is_token(); });
  ir::walk(loop->body(), [&](const Op& op) { waits &= op.family() != ir::Family::Write || op.is_atomic(); });
  return waits;
}

/// An unsigned bound is meant to wrap.
Use use_of_bounds(const Op& loop) {
  return loop.attrs.flag(ir::Attr::UnsignedCompare) ? Use::Branch : Use::LoopBound;
}

}  // namespace

void Interpreter::start(Block& block, uint32_t place) const {
  block.id = context_.blocks[place];
  block.standing = {place};
  block.frames = {{nullptr, &function_.body}};
  block.open_loops = 0;
  for (uint32_t i = 0; i < function_.body.arguments.size(); ++i) {
    const Value parameter = function_.body.arguments[i];
    const ir::Element element = type(parameter).element;
    Tile& value = block.values[parameter];
    value.bits.assign(
        1, context_.arguments[i] & low_bits(element.is_pointer ? 64 : ir::bit_width(element.scalar)));
    if (element.is_pointer) value.own_shadow(0).origin = i + 1;
  }
}

Pause Interpreter::resume(Block& block) try {
  block_ = &block;
  const uint64_t trace_before = block.trace;
  std::optional<Reason> reason;
  while (!reason) reason = step();
  if (block.frames.empty()) return {*reason};
  Pause pause{*reason, block.frames.back().owner, block.trace - trace_before};
  for (const Block::Frame& frame : std::span(block.frames).subspan(1)) {
    // If a `for` loop has advanced, that is progress, whatever its iterations do.
    pause.accesses = mixed(mixed(pause.accesses, reinterpret_cast<uint64_t>(frame.region)),
                           frame.owner->code == Opcode::For ? frame.iterations : 0);
    for (const Value carried : frame.region->arguments)
      for (const uint64_t bits : tile(carried).bits) pause.state = mixed(pause.state, bits);
  }
  return pause;
} catch (const Stop&) {
  return {Reason::Stopped};
}

void Interpreter::set_integer(Value value, uint64_t n) const {
  tile(value).reset(1);
  tile(value).bits[0] = n & low_bits(ir::bit_width(type(value).scalar()));
}

void Interpreter::bind(std::span<const Value> to, std::span<const Value> from) {
  // Goes through copies, because a loop may pass its arguments on in another order.
  passed_.resize(std::max(passed_.size(), from.size()));
  for (size_t i = 0; i < from.size(); ++i) passed_[i] = tile(from[i]);
  for (size_t i = 0; i < to.size(); ++i) std::swap(tile(to[i]), passed_[i]);
}

void Interpreter::rely_on(const Op& op, Use use, Value value) const {
  const std::vector<Shadow>& shadows = tile(value).shadows;
  if (use != Use::Address && use != Use::Assertion && tile(value).shadow(0).error > 0 &&
      !only_waits(context_, op))
    context_.comparison->give_up_on(nullptr, op);
  const auto unfit =
      std::ranges::find_if(shadows, [&](const Shadow& shadow) { return !is_fit_for(use, shadow); });
  if (unfit != shadows.end())
    report_taint(context_, *block_, op, use, *unfit,
                 ir::coordinates_of(unfit - shadows.begin(), type(value).shape));
  if (use != Use::Assertion && tile(value).shadow(0).is_unknown()) throw Stop{};
}

std::optional<Reason> Interpreter::step() {
  if (++steps_ % 64 == 0) check_for_interrupts();
  Block::Frame& frame = block_->frames.back();
  const Op& op = frame.region->ops[frame.next++];
  if (op.family() == ir::Family::Terminator) return leave(op);
  if (op.family() == ir::Family::Control) {
    enter(op);
    return std::nullopt;
  }
  execute(op);
  if (block_->standing.block == 0) show_.after(op, *block_);
  return std::nullopt;
}

void Interpreter::enter(const Op& op) {
  if (op.code == Opcode::If) {
    rely_on(op, Use::Branch, op.operands[0]);
    block_->frames.push_back({&op, &op.regions[tile(op.operands[0]).at(0) ? 0 : 1]});
    return;
  }
  if (op.code == Opcode::For) {
    for (const Value bound : std::span(op.operands).first(3)) rely_on(op, use_of_bounds(op), bound);
    if (!start_iteration_of_for(op, 0)) return bind(op.results, op.list());
  }
  bind(op.carried(), op.list());
  block_->open_loops += op.code == Opcode::Loop;
  block_->frames.push_back(
      {.owner = &op, .region = &op.body(), .trace_before = block_->trace, .polls_before = block_->polls});
}

/// Sets the counter, unless the loop has ended.
bool Interpreter::start_iteration_of_for(const Op& op, int64_t iteration) const {
  const auto bound = [&](size_t i) {
    __extension__ using Wide = __int128;
    return op.attrs.flag(ir::Attr::UnsignedCompare) ? Wide{tile(op.operands[i]).at(0)}
                                                    : Wide{integer({op.operands[i]})};
  };
  if (bound(2) <= 0) {
    report({Kind::Step, &op,
            fmt::format("the loop's step is {}, and must be positive", integer({op.operands[2]})), ""});
    throw Stop{};
  }
  const auto counter = bound(0) + iteration * bound(2);
  set_integer(op.body().arguments[0], static_cast<uint64_t>(counter));
  // An overflowed lower bound that was not reported taints the counter, which may still reach an address.
  if (const Shadow start = tile(op.operands[0]).shadow(0);
      start.overflowed() && is_fit_for(use_of_bounds(op), start))
    tile(op.body().arguments[0]).own_shadow(0).take_taint(start);
  return counter < bound(1);
}

std::optional<Reason> Interpreter::leave(const Op& terminator) {
  std::vector<Block::Frame>& frames = block_->frames;
  if (terminator.code == Opcode::Return) {
    frames.clear();
    return Reason::Finished;
  }
  while (terminator.code != Opcode::Yield && !frames.back().owner->is_loop()) frames.pop_back();
  Block::Frame& frame = frames.back();
  const Op& owner = *frame.owner;
  if (terminator.code == Opcode::Continue) {
    frame.next = 0;
    ++frame.iterations;
    if (owner.code == Opcode::Loop) return end_iteration_of_loop(frame, terminator);
    if (start_iteration_of_for(owner, frame.iterations)) {
      bind(owner.carried(), terminator.operands);
      return std::nullopt;
    }
  }
  // A reduction's results are not bound here: `combine` reads what its function yields.
  if (owner.family() == ir::Family::Control) bind(owner.results, terminator.operands);
  block_->open_loops -= owner.code == Opcode::Loop;
  frames.pop_back();
  return std::nullopt;
}

std::optional<Reason> Interpreter::end_iteration_of_loop(Block::Frame& frame, const Op& next) {
  const Op& loop = *frame.owner;
  const uint64_t iteration = block_->trace - std::exchange(frame.trace_before, block_->trace);
  const bool repeats = std::exchange(frame.last_iteration, iteration) == iteration,
             polls = std::exchange(frame.polls_before, block_->polls) != block_->polls;
  if (repeats && !polls && std::ranges::equal(loop.carried(), next.operands, [&](Value a, Value b) {
        return tile(a).bits == tile(b).bits;
      })) {
    report({Kind::Deadlock, &loop, "this loop never ends",
            "each iteration does just what the one before did, and reads nothing that another block writes"});
    throw Stop{};
  }
  bind(loop.carried(), next.operands);
  if (polls && repeats) return Reason::Waits;
  return polls && frame.iterations % kIterationsInARow == 0 ? std::optional(Reason::Busy) : std::nullopt;
}

}  // namespace anytile::check
