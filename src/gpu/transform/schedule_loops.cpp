#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

using Ops = std::vector<const Op*>;
using transform::Cloner;
using transform::Rewriter;
using transform::types_of;

/// What a thread needs besides the accumulators and the delayed operands.
constexpr int64_t kSpareRegisters = 32;
/// A stage that two iterations read leaves one fewer to be filled meanwhile.
constexpr int64_t kStagesWithOneHeldOver = 3, kOtherSharedBytes = 32 << 10;

/// A loop's body, sorted by when each operation runs. `delayed` repeats operations of the other parts, which
/// may then be dead.
struct LoopSchedule {
  Ops head;                       ///< Up to the last MMA that is not delayed.
  std::set<const Op*> delayed;    ///< The MMAs that end a chain, and their pipelines' steps.
  Ops early;                      ///< What can run beside those.
  Ops late;                       ///< What needs their results, or would overwrite their operands.
  std::vector<Value> inputs;      ///< What `delayed` takes from the others.
  std::map<size_t, Value> slots;  ///< The carried values that the delayed MMAs give.
};

bool uses_any(const Op& op, const std::set<Value>& values) {
  bool uses = false;
  transform::for_each_use(op, [&](Value value) { uses |= values.contains(value); });
  return uses;
}

/// `values` and all that the operations of `block` make from them.
std::set<Value> made_from(const ir::Block& block, std::set<Value> values) {
  for (const Op& op : block.ops)
    if (uses_any(op, values)) values.insert(op.results.begin(), op.results.end());
  return values;
}

class LoopScheduler {
 public:
  LoopScheduler(const KernelAnalysis& kernel, const Target& target, const Op& loop)
      : kernel_(kernel), dataflow_(kernel.dataflow), target_(target), loop_(loop), body_(loop.body()) {}

  std::optional<LoopSchedule> run() {
    if (!is_plain()) return std::nullopt;
    sort_mmas();
    std::set<Value> delayed_results;
    for (const auto& [slot, result] : schedule_.slots) delayed_results.insert(loop_.carried()[slot]);
    const std::set<Value> needs_delayed = made_from(body_, delayed_results);

    if (moved_.empty() ||
        std::ranges::any_of(heads_, [&](const Op* mma) { return uses_any(*mma, needs_delayed); }) ||
        !fits_in_registers() || !move_pipeline_steps())
      return std::nullopt;
    for (const Op* op : moved_) delay(*op);

    Ops conversions;
    for (const Op& op : std::span(body_.ops).first(body_.ops.size() - 1)) {
      if (moved_.contains(&op)) continue;
      const bool makes_operand = op.family() == ir::Family::Convert && is_only_for_delayed(op.result());
      (uses_any(op, needs_delayed) ? schedule_.late
       : &op <= heads_.back()      ? schedule_.head
       : makes_operand             ? conversions
                                   : schedule_.early)
          .push_back(&op);
    }
    schedule_.late.insert(schedule_.late.end(), conversions.begin(), conversions.end());
    return schedule_;
  }

 private:
  const Op& next() const { return body_.ops.back(); }

  bool is_plain() const {
    const auto is_in_the_way = [&](const Op& op) {
      const bool is_beside = dataflow_.block_of(op) == &body_;
      if (is_mma(op)) return !is_beside || !is_wgmma(op) || op.attrs.flag(Attr::Promotes);
      if (op.code == Opcode::ConsumerWait)
        return !is_by_producer(copy_of(*dataflow_.definition(op.operands[0])));
      return &op != &next() && (op.family() == ir::Family::Write || op.is_atomic() ||
                                op.code == Opcode::SharedStore || (is_beside && analysis::may_jump_out(op)));
    };
    return kernel_.facts[loop_.operands[2]].lowest > 0 && next().code == Opcode::Continue &&
           !transform::has_op(body_, is_in_the_way);
  }

  /// An MMA is delayed if an operand comes from an earlier one, and only the next iteration needs its result.
  void sort_mmas() {
    std::set<Value> from_heads;
    for (const Op& op : body_.ops) {
      if (!is_mma(op)) {
        if (uses_any(op, from_heads)) from_heads.insert(op.results.begin(), op.results.end());
      } else if (dataflow_.users(op.result()) == Ops{&next()} &&
                 (from_heads.contains(op.operands[0]) || from_heads.contains(op.operands[1]))) {
        moved_.insert(&op);
        schedule_.slots[std::ranges::find(next().operands, op.result()) - next().operands.begin()] =
            op.result();
      } else {
        heads_.push_back(&op);
        from_heads.insert(op.result());
      }
    }
  }

  bool fits_in_registers() const {
    int64_t bytes = 0;
    for (const Op* mma : heads_)
      if (std::ranges::none_of(heads_, [&](const Op* later) { return later->operands[2] == mma->result(); }))
        bytes += bytes_of(kernel_.type(mma->result()));
    for (const Op* mma : moved_)
      for (const Value operand : mma->operands)
        bytes += kernel_.type(operand).is_tile() ? bytes_of(kernel_.type(operand)) : 0;
    const ThreadShape threads = consumer_threads(kernel_.function);
    return bytes / 4 / threads.threads() + kSpareRegisters <= register_budget(threads.warps).consumer;
  }

  void add_readers(Value value, Ops& readers) const {
    for (const Op* user : dataflow_.users(value))
      user->code == Opcode::Stage || user->code == Opcode::SharedView ? add_readers(user->result(), readers)
                                                                      : readers.push_back(user);
  }

  bool has_room_to_hold_over_a_stage() const {
    int64_t bytes = kOtherSharedBytes;
    ir::walk(kernel_.function.body, [&](const Op& op) {
      if (op.code != Opcode::AllocShared || !op.operands[0]) return;
      const ir::Attributes& pipeline = dataflow_.definition(op.operands[0])->attrs;
      bytes +=
          bytes_of(kernel_.type(op.result())) * (pipeline.flag(Attr::Innermost) ? kStagesWithOneHeldOver : 1);
    });
    return bytes <= target_.shared_bytes;
  }

  /// If only delayed MMAs read a stage, its wait and release are delayed with them. If others read it too,
  /// only its release is.
  bool move_pipeline_steps() {
    const std::set<const Op*> mmas = moved_;
    for (const Op& wait : body_.ops) {
      if (wait.code != Opcode::ConsumerWait) continue;
      Ops readers;
      add_readers(wait.result(), readers);
      const size_t delayed =
          std::ranges::count_if(readers, [&](const Op* reader) { return mmas.contains(reader); });
      if (delayed == 0) continue;
      const Value pipeline = wait.operands[0];
      const bool is_held_over = delayed < readers.size();
      const auto waits_too = [&](const Op& op) {
        return &op != &wait && op.code == wait.code && op.operands == wait.operands;
      };
      if (transform::has_op(body_, waits_too) ||
          (is_held_over &&
           !(dataflow_.definition(pipeline)->attrs.flag(Attr::Innermost) && has_room_to_hold_over_a_stage())))
        return false;
      for (const Op& op : body_.ops) {
        const bool is_a_step =
            op.family() == ir::Family::Effect && std::ranges::any_of(op.operands, [&](Value operand) {
              return operand && (operand == pipeline || pipeline_of(dataflow_, operand) == pipeline);
            });
        if (is_a_step && (!is_held_over || op.code == Opcode::ConsumerRelease)) moved_.insert(&op);
      }
    }
    return true;
  }

  bool is_only_for_delayed(Value value) const {
    return std::ranges::all_of(dataflow_.users(value), [&](const Op* user) {
      return schedule_.delayed.contains(user) &&
             (moved_.contains(user) || is_only_for_delayed(user->result()));
    });
  }

  /// What takes no registers is done again, rather than carried.
  void delay(const Op& op) {
    if (!schedule_.delayed.insert(&op).second) return;
    for (const Value value : op.operands) {
      if (!value || dataflow_.block_of(value) != &body_ || contains(schedule_.inputs, value)) continue;
      const Op* source = dataflow_.definition(value);
      const bool follows =
          source && (moved_.contains(source) || source->code == Opcode::Constant ||
                     source->code == Opcode::Assume || source->family() == ir::Family::Rearrange ||
                     (source->family() <= ir::Family::Pure && !is_scalar(kernel_.type(value)) &&
                      !kernel_.sources.is_materialised(value)));
      follows ? delay(*source) : schedule_.inputs.push_back(value);
    }
  }

  const KernelAnalysis& kernel_;
  const analysis::Dataflow& dataflow_;
  const Target& target_;
  const Op& loop_;
  const ir::Block& body_;
  Ops heads_;
  std::set<const Op*> moved_;  ///< Those of `delayed` that are done only there.
  LoopSchedule schedule_;
};

/// The new loop carries the old values, and then the inputs of the delayed part.
class Rotation {
 public:
  Rotation(const Op& loop, const LoopSchedule& schedule)
      : loop_(loop), schedule_(schedule), old_count_(loop.carried().size()) {}

  void add_to(Rewriter& out) const {
    ir::Function& function = out.function();
    const Value lower = loop_.operands[0], upper = loop_.operands[1], step = loop_.operands[2];
    std::vector<ir::Block> branches(2);
    Rewriter runs(function, branches[0]);
    runs.set_location(loop_.location);
    const std::vector<Value> initial = iterate(runs, lower, loop_.list());

    ir::Block body;
    Rewriter steady(function, body);
    steady.add_argument(function.type(lower));
    for (const ir::Type& type : types_of(function, initial)) steady.add_argument(type);
    steady.add(Opcode::Continue, iterate(steady, body.arguments[0], std::span(body.arguments).subspan(1)));

    // A long step could wrap past the upper bound.
    const Value first_step = runs.binary(Opcode::MinI, step, runs.binary(Opcode::SubI, upper, lower));
    std::vector<Value> operands{runs.binary(Opcode::AddI, lower, first_step), upper, step};
    operands.insert(operands.end(), initial.begin(), initial.end());
    std::vector<Value> results =
        runs.add(Opcode::For, operands, types_of(function, initial), loop_.attrs, {body});
    results = finish_previous(runs, results);
    runs.add(Opcode::Yield, results);
    Rewriter(function, branches[1]).add(Opcode::Yield, {loop_.list().begin(), loop_.list().end()});

    const Value has_trips = out.binary(Opcode::CmpI, lower, upper,
                                       {{Attr::Predicate, number(ir::Predicate::Less)},
                                        {Attr::Signed, !loop_.attrs.flag(Attr::UnsignedCompare)}});
    out.add(Opcode::If, {has_trips}, {}, {}, std::move(branches));
    out.replace_results_of(loop_);
  }

 private:
  /// Returns the old loop's carried values.
  std::vector<Value> finish_previous(Rewriter& out, std::span<const Value> state) const {
    Cloner previous(out.function());
    previous.bind(schedule_.inputs, state.subspan(old_count_));
    for (const Op* op : schedule_.delayed) out.append(previous.clone(*op));
    std::vector<Value> carried(state.begin(), state.begin() + number(old_count_));
    for (const auto& [slot, result] : schedule_.slots) carried[slot] = previous[result];
    return carried;
  }

  std::vector<Value> iterate(Rewriter& out, Value counter, std::span<const Value> state) const {
    Cloner current(out.function());
    const auto add = [&](const Ops& ops) {
      for (const Op* op : ops) out.append(current.clone(*op));
    };
    current.bind(loop_.body().arguments[0], counter);
    current.bind(loop_.carried(), state);
    add(schedule_.head);
    if (state.size() > old_count_) current.bind(loop_.carried(), finish_previous(out, state));
    add(schedule_.early);
    add(schedule_.late);
    std::vector<Value> next = loop_.body().ops.back().operands;
    next.insert(next.end(), schedule_.inputs.begin(), schedule_.inputs.end());
    next = current[next];
    for (const auto& [slot, result] : schedule_.slots) next[slot] = state[slot];  // These are now dead.
    return next;
  }

  const Op& loop_;
  const LoopSchedule& schedule_;
  size_t old_count_;
};

}  // namespace

void schedule_loops(ir::Function& kernel, PassContext& context) {
  if (!transform::has_op(kernel.body, is_wgmma)) return;
  const ir::Function original = kernel;
  const KernelAnalysis analysis(original);
  transform::rewrite(kernel, original, [&](const Op& op, Rewriter& out) {
    const std::optional<LoopSchedule> schedule =
        op.code == Opcode::For ? LoopScheduler(analysis, context.target, op).run() : std::nullopt;
    if (schedule) Rotation(op, *schedule).add_to(out);
    return schedule.has_value();
  });
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
