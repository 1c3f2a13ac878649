// With cp.async, a loop becomes:
//
//   for each stage but one: copy the next iteration
//   for each iteration: wait for the oldest stage; copy the next iteration; compute
//
// The wait ends in a barrier, which also frees the stage of the iteration before. Without cp.async it
// becomes:
//
//   load the first iteration into registers
//   for each iteration: write them to shared memory; load the next iteration; compute
#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/early_addresses.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

using transform::Cloner;
using transform::Rewriter;
using transform::types_of;

/// In bytes, for all of a loop's. Such a loop's iterations are shorter than the latency of memory, but not of
/// L2.
constexpr int64_t kSmallLoads = 2048, kIterationsInMemoryLatency = 8;

/// The loop's state for the iteration that is copied next: its counter, the carried values that addresses
/// depend on, and the tiles that were last loaded into registers.
using State = std::vector<Value>;

class Skewer {
 public:
  Skewer(const analysis::Dataflow& dataflow, const Target& target, const Op& loop)
      : dataflow_(dataflow), target_(target), loop_(loop) {
    for (const Op& op : loop.body().ops) {
      if (op.code == Opcode::ConsumerWait && copy_of(*dataflow.definition(op.operands[0])) == Copy::Async)
        wait_ = &op;
      if (is_load(op) && copy_of(op) == Copy::Registers) loads_.push_back(&op);
    }
    for (const Op& op : loop.body().ops) {
      const bool is_copy = op.code == Opcode::CopyView || op.code == Opcode::CopyPtr;
      const Value stage = is_copy ? op.operands[op.code == Opcode::CopyView ? 1 : 2] : Value{};
      if (contains(loads_, &op) || (wait_ && is_copy && pipeline_of(dataflow, stage) == pipeline())) {
        for (const Value operand : op.operands) slice_.add(dataflow, loop, operand);
        slice_.ops.insert(&op);
        moved_.insert(&op);
      }
      if (wait_ && (op.code == Opcode::ProducerAcquire || op.code == Opcode::ProducerCommit) &&
          op.operands[0] == pipeline())
        moved_.insert(&op);
    }
  }

  bool has_work() const { return !moved_.empty(); }

  void run(transform::Editor& editor) {
    Rewriter before = editor.before(loop_);
    const State initial = prologue(before);
    Op& loop = transform::Editor::modify(loop_);
    State state;
    for (const ir::Type& type : types_of(before.function(), initial))
      state.push_back(before.function().new_value(type));

    Rewriter top = wait_ ? editor.after(*wait_) : editor.before(loop_.body().ops.front());
    for (size_t i = 0; i < loads_.size(); ++i)
      editor.replace_uses(loads_[i]->result(), state[state.size() - loads_.size() + i]);
    for (const Op& op : loop_.body().ops) {
      const bool is_staging = op.code == Opcode::SharedStore && copy_of(op) == Copy::Registers;
      if (is_staging) top.append(op).attrs.erase(Attr::Copy);
      if (is_staging || moved_.contains(&op) || (op.code == Opcode::Stage && is_acquired(op.operands[1])) ||
          (op.code == Opcode::SharedView && slice_.ops.contains(&op)))
        editor.erase(op);
    }
    Rewriter issue = wait_ || has_only_small_loads()
                         ? editor.after(wait_ ? last_before_copies() : last_before_loads())
                         : top;
    const State next = has_only_small_loads() ? load_next(issue, state) : advance(issue, state);

    pass_on(loop.regions[0], next);
    loop.operands.insert(loop.operands.end(), initial.begin(), initial.end());
    loop.regions[0].arguments.insert(loop.regions[0].arguments.end(), state.begin(), state.end());
    for (const Value value : state) loop.results.push_back(before.function().new_value(before.type(value)));
  }

 private:
  /// Whether a CTA is alone on its multiprocessor, with room for a third stage.
  bool has_a_stage_to_spare() const {
    int64_t bytes = 0;
    for (const Op* user : dataflow_.users(pipeline()))
      if (user->code == Opcode::AllocShared) bytes += bytes_of(dataflow_.function().type(user->result()));
    return consumer_threads(dataflow_.function()).warps > kWarpsInGroup &&
           dataflow_.definition(pipeline())->attrs.get(Attr::Stages) >= 3 &&
           3 * bytes <= target_.shared_bytes;
  }

  /// Copies go after the first MMA, so that the tensor cores work while their addresses are computed. An
  /// mma.sync holds them up, so that takes a stage to spare.
  const Op& last_before_copies() const {
    const Op* end = &loop_.body().ops.back();
    const Op* mma = std::find_if(wait_, end, is_mma);
    const bool may_wait = mma != end &&
                          (is_wgmma(*mma) || (unit_of(*mma) == Unit::Warp && has_a_stage_to_spare())) &&
                          std::none_of(wait_, mma, analysis::may_jump_out);
    return may_wait ? *mma : *wait_;
  }

  Value pipeline() const { return wait_->operands[0]; }
  bool is_acquired(Value number) const { return moved_.contains(dataflow_.definition(number)); }

  Value is_below(Rewriter& out, Value a, Value b, bool is_signed) const {
    return out.binary(Opcode::CmpI, a, b,
                      {{Attr::Predicate, number(ir::Predicate::Less)}, {Attr::Signed, is_signed}});
  }
  bool is_signed() const { return !loop_.attrs.flag(Attr::UnsignedCompare); }
  bool steps_by_one() const { return dataflow_.splat(loop_.operands[2]) == 1; }

  State prologue(Rewriter& out) const {
    const Value lower = loop_.operands[0], upper = loop_.operands[1], step = loop_.operands[2];
    // A loop whose step is not positive has no iterations.
    State state{steps_by_one()
                    ? lower
                    : out.select(is_below(out, out.constant(out.type(step).scalar(), 0), step, is_signed()),
                                 lower, upper)};
    for (const size_t slot : slice_.carried) state.push_back(loop_.list()[slot]);
    for (const Op* load : loads_)
      state.push_back(
          out.make(Opcode::Constant, {}, out.type(load->result()), {{Attr::Values, ir::Integers{0}}}));
    if (!wait_) return advance(out, state);

    ir::Block body;
    Rewriter inside(out.function(), body);
    inside.set_location(loop_.location);
    inside.add_argument(i32_type());
    State carried;
    for (const Value value : state) carried.push_back(inside.add_argument(out.type(value)));
    inside.add(Opcode::Continue, advance(inside, carried));
    const Value one = out.constant(Scalar::I32, 1);
    State operands{one, out.make(Opcode::StageCount, {pipeline()}, i32_type()), one};
    operands.insert(operands.end(), state.begin(), state.end());
    return out.add(Opcode::For, operands, types_of(out.function(), state), {}, {std::move(body)});
  }

  /// Copies the iteration of `state`, if the loop has it, and returns the state of the one after.
  State advance(Rewriter& out, const State& state) const {
    const Value counter = state[0], upper = loop_.operands[1], step = loop_.operands[2];
    std::vector<ir::Block> branches(2);
    Rewriter copying(out.function(), branches[0]);
    copying.set_location(loop_.location);
    Cloner ahead(out.function());
    ahead.bind(loop_.body().arguments[0], counter);
    auto carried = state.begin();
    for (const size_t slot : slice_.carried) ahead.bind(loop_.carried()[slot], *++carried);
    for (const Op& op : loop_.body().ops)
      if (slice_.ops.contains(&op)) copying.append(ahead.clone(op)).attrs.erase(Attr::Copy);

    State next{copying.binary(Opcode::AddI, counter, step)};
    // A longer step could wrap past the upper bound.
    if (!steps_by_one())
      next[0] = copying.select(is_below(copying, step, copying.binary(Opcode::SubI, upper, counter), false),
                               next[0], upper);
    for (const size_t slot : slice_.carried) next.push_back(ahead[loop_.body().ops.back().operands[slot]]);
    for (const Op* load : loads_) next.push_back(ahead[load->result()]);
    copying.add(Opcode::Yield, next);
    Rewriter(out.function(), branches[1]).add(Opcode::Yield, state);

    State result = out.add(Opcode::If, {is_below(out, counter, upper, is_signed())},
                           types_of(out.function(), state), {}, std::move(branches));
    // Past the end the stage stays empty, so that the oldest is always as many commits back.
    if (wait_) out.add(Opcode::ProducerCommit, {pipeline()});
    return result;
  }

  /// The first operation of the loop that needs `value`, or else its last.
  const Op* first_wait_for(Value value) const {
    const Op* first = &loop_.body().ops.back() - 1;
    for (const Op* user : dataflow_.users(value))
      first = std::min(first, user->family() == ir::Family::Rearrange
                                  ? first_wait_for(user->result())
                                  : dataflow_.ancestor_in(&loop_.body(), *user));
    return first;
  }

  /// The GPU counts the loads that are in flight, so reading an old one would wait for the new ones too.
  const Op& last_before_loads() const {
    const Op* last = loads_.back();
    for (const Op* load : loads_) last = std::max(last, first_wait_for(load->result()));
    return *last;
  }

  bool has_only_small_loads() const {
    int64_t bytes = 0;
    for (const Op* load : loads_) bytes += bytes_of(dataflow_.function().type(load->result()));
    return !wait_ && slice_.carried.empty() && bytes <= kSmallLoads;
  }

  /// As `advance`, but with no branch to part the loads from the work that hides them. The last iteration
  /// loads its own tiles again.
  State load_next(Rewriter& out, State state) const {
    const Value counter = loop_.body().arguments[0], step = loop_.operands[2];
    const Value has_next = is_below(out, step, out.binary(Opcode::SubI, loop_.operands[1], counter), false);
    Cloner next(out.function());
    next.bind(counter, out.select(has_next, out.binary(Opcode::AddI, counter, step), counter));
    for (const Op* op : slice_.ops) out.append(next.clone(*op)).attrs.erase(Attr::Copy);
    for (size_t i = 0; i < loads_.size(); ++i) state[1 + i] = next[loads_[i]->result()];
    const bool has_index_loads =
        std::ranges::any_of(slice_.ops, [&](const Op* op) { return is_load(*op) && !contains(loads_, op); });
    if (target_.dialect != Dialect::Cuda || transform::has_op(loop_.body(), is_mma) || has_index_loads)
      return state;

    Cloner later(out.function());
    const Value distance = out.constant(out.type(step).scalar(), kIterationsInMemoryLatency);
    later.bind(counter, out.binary(Opcode::AddI, counter, out.binary(Opcode::MulI, step, distance)));
    for (const Op* op : slice_.ops)
      is_load(*op) ? add_prefetch(out, later.clone(*op)) : void(out.append(later.clone(*op)));
    return state;
  }

  static void pass_on(ir::Block& block, const State& state) {
    for (Op& op : block.ops) {
      if (op.code == Opcode::Continue) op.operands.insert(op.operands.end(), state.begin(), state.end());
      if (op.code == Opcode::If)
        for (ir::Block& branch : op.regions) pass_on(branch, state);
    }
  }

  const analysis::Dataflow& dataflow_;
  const Target& target_;
  const Op& loop_;
  const Op* wait_ = nullptr;
  std::vector<const Op*> loads_;
  LoopSlice slice_;
  std::set<const Op*> moved_;
};

}  // namespace

void skew_loops(ir::Function& kernel, PassContext& context) {
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.code != Opcode::For) return;
    if (Skewer skewer(dataflow, context.target, op); skewer.has_work()) skewer.run(editor);
  });
  editor.apply();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
