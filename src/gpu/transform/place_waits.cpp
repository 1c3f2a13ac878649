#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

using transform::Editor;
using transform::Rewriter;

/// Of each thread. Behind a smaller MMA, ptxas does better by mixing the work before and after the wait.
constexpr int64_t kAccumulatorsThatTakeLong = 64;

/// Whether `mma` is a wgmma whose shared operands all come from the producer, so that it needs no barrier.
bool is_fed_by_producer(const KernelAnalysis& kernel, const Op& mma) {
  const auto is_at_hand = [&](size_t operand) {
    const Value pipeline = pipeline_of(kernel.dataflow, mma.operands[operand]);
    return !kernel.type(mma.operands[operand]).is_shared() ||
           (pipeline && is_by_producer(copy_of(*kernel.dataflow.definition(pipeline))));
  };
  return is_wgmma(mma) && !mma.attrs.flag(Attr::Promotes) && is_at_hand(0) && is_at_hand(1);
}

bool reads(const KernelAnalysis& kernel, const Op& mma, Value pipeline) {
  return pipeline_of(kernel.dataflow, mma.operands[0]) == pipeline ||
         pipeline_of(kernel.dataflow, mma.operands[1]) == pipeline;
}

/// Whether `mma` may update the registers of its accumulator.
bool is_last_user(const KernelAnalysis& kernel, const Op& mma) {
  const Value accumulator = mma.operands[2];
  return kernel.dataflow.users(accumulator).size() == 1 &&
         kernel.type(accumulator) == kernel.type(mma.result()) &&
         kernel.dataflow.block_of(accumulator) == kernel.dataflow.block_of(mma);
}

/// Whether `op` makes the next iteration's A of `mma`, which will get the registers that `mma` is reading.
bool overwrites_a(const KernelAnalysis& kernel, const Op& op, const Op& mma) {
  const ir::Block& block = *kernel.dataflow.block_of(mma);
  const Op &next = block.ops.back(), *loop = kernel.dataflow.owner(&block);
  if (next.code != Opcode::Continue || !loop->is_loop()) return false;
  for (size_t slot = 0; slot < next.operands.size(); ++slot)
    if (loop->carried()[slot] == kernel.sources[mma.operands[0]].tile &&
        contains(op.results, kernel.sources[next.operands[slot]].tile))
      return true;
  return false;
}

/// Where the roles have been parted, the copies are in the producer's program.
bool is_filled_by_tma(const analysis::Dataflow& dataflow, Value shared) {
  return std::ranges::any_of(dataflow.users(shared), [&](const Op* user) {
    const bool is_a_view = user->code == Opcode::Stage || user->code == Opcode::SharedView;
    return is_a_view ? is_filled_by_tma(dataflow, user->result()) : user->code == Opcode::TmaLoad;
  });
}

/// Releases a stage. If threads have read it, a fence keeps TMA from refilling it before those reads are
/// done. Reads that fed the MMA `finished` are done already.
void add_release(const KernelAnalysis& kernel, const Op& release, const Op* finished, Rewriter out) {
  std::set<Value> done;
  for (std::vector<Value> work{finished ? finished->operands[0] : Value{}}; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    const Op* maker = value && kernel.type(value).is_tile() && done.insert(value).second
                          ? kernel.dataflow.definition(value)
                          : nullptr;
    const bool keeps_elements =
        maker &&
        (maker->is_elementwise() || maker->family() == ir::Family::Rearrange || maker->code == Opcode::Cat);
    if (keeps_elements) work.insert(work.end(), maker->operands.begin(), maker->operands.end());
  }
  const Value pipeline = release.operands[0];
  const bool is_read_by_threads = transform::has_op(*kernel.dataflow.block_of(release), [&](const Op& op) {
    if (op.code == Opcode::SharedLoad)
      return pipeline_of(kernel.dataflow, op.operands[0]) == pipeline && !done.contains(op.result()) &&
             is_filled_by_tma(kernel.dataflow, allocation_of(kernel.dataflow, op.operands[0]).result());
    return is_mma(op) && !is_wgmma(op) && reads(kernel, op, pipeline);
  });
  set_flag(out.append(release).attrs, Attr::Fence,
           is_read_by_threads && is_by_producer(copy_of(*kernel.dataflow.definition(pipeline))));
}

/// Follows the wgmma that are in flight through one IR block.
class BlockWaits {
 public:
  BlockWaits(const KernelAnalysis& kernel, Editor& editor) : kernel_(kernel), editor_(editor) {}

  void run(const ir::Block& block) {
    for (const Op& op : block.ops) {
      if (op.code == Opcode::ConsumerRelease) {
        defer(op);
      } else if (op.family() != ir::Family::Rearrange) {
        wait_for_what_is_needed(op);
      }
      if (!is_wgmma(op) || op.attrs.flag(Attr::Promotes)) continue;
      running_.push_back({&op, op.result()});
      const auto is_staged_by_threads = [&](Value operand) {
        return kernel_.type(operand).is_shared() && !pipeline_of(kernel_.dataflow, operand);
      };
      if (std::ranges::any_of(op.operands, is_staged_by_threads)) finish(running_.size(), editor_.after(op));
    }
  }

 private:
  struct Running {
    const Op* mma;
    Value result;  ///< None once a later MMA has taken over its registers.
    std::vector<const Op*> releases = {};
    bool hides_work = false;
  };

  /// Until the last MMA that reads the pipeline has finished.
  void defer(const Op& release) {
    editor_.erase(release);
    const auto holder = std::find_if(running_.rbegin(), running_.rend(), [&](const Running& running) {
      return reads(kernel_, *running.mma, release.operands[0]);
    });
    holder == running_.rend() ? add_release(kernel_, release, nullptr, editor_.before(release))
                              : holder->releases.push_back(&release);
  }

  /// How many of the running MMAs must finish so that the pipeline has a stage to fill for this wait.
  size_t needed_for_a_stage(const Op& wait) const {
    const Op& pipeline = *kernel_.dataflow.definition(wait.operands[0]);
    int64_t spare = is_by_producer(copy_of(pipeline)) ? pipeline.attrs.get(Attr::MinStages) - 1 : 0;
    for (size_t i = running_.size(); i-- > 0;)
      for (const Op* release : running_[i].releases)
        if (release->operands[0] == wait.operands[0] && --spare < 0) return i + 1;
    return 0;
  }

  void wait_for_what_is_needed(const Op& op) {
    if (running_.empty()) return;
    // The tensor cores do the MMAs of a chain in order.
    if (is_wgmma(op) && !op.attrs.flag(Attr::Promotes) && op.operands[2] == running_.back().result &&
        is_last_user(kernel_, op)) {
      set_flag(Editor::modify(op).attrs, Attr::InPlace);
      running_.back().result = {};
    }
    size_t needed = op.code == Opcode::ConsumerWait ? needed_for_a_stage(op) : 0;
    transform::for_each_use(op, [&](Value operand) {
      for (size_t i = needed; i < running_.size(); ++i)
        if (running_[i].result && kernel_.sources[operand].tile == running_[i].result) needed = i + 1;
    });
    for (size_t i = needed; i < running_.size(); ++i)
      if (overwrites_a(kernel_, op, *running_[i].mma)) needed = i + 1;
    const auto has_its_own_waits = [](const ir::Block& region) {
      return transform::has_op(
          region, [](const Op& inner) { return is_mma(inner) || inner.code == Opcode::ConsumerWait; });
    };
    if (op.family() == ir::Family::Terminator || op.is_loop() || analysis::may_jump_out(op) ||
        op.attrs.flag(Attr::Promotes) || std::ranges::any_of(op.regions, has_its_own_waits))
      needed = running_.size();
    finish(needed, editor_.before(op));
    for (Running& running : running_)
      running.hides_work |= (op.code == Opcode::Reduce || is_load(op)) &&
                            kernel_.type(running.mma->result()).layout.value_or(Layout{}).register_count() >=
                                kAccumulatorsThatTakeLong;
  }

  /// Waits for the oldest `count`.
  void finish(size_t count, Rewriter out) {
    if (count == 0) return;
    const std::span<const Running> finished = std::span(running_).first(count);
    std::vector<Value> results;
    for (const Running& running : finished)
      if (running.result) results.push_back(running.result);
    out.add(Opcode::MmaWait, results, {}, {{Attr::Pending, number(running_.size() - count)}});
    set_flag(out.last().attrs, Attr::HidesWork, finished.back().hides_work);
    for (const Running& running : finished)
      for (const Op* release : running.releases) add_release(kernel_, *release, running.mma, out);
    running_.erase(running_.begin(), running_.begin() + number(count));
  }

  const KernelAnalysis& kernel_;
  Editor& editor_;
  std::vector<Running> running_;  ///< The oldest first.
};

/// The MMAs, one after the other, that make the next value of what a loop carries in this slot. Empty unless
/// that is all that happens to it.
std::vector<const Op*> accumulating_chain(const KernelAnalysis& kernel, const Op& loop, size_t slot) {
  const Op& next = loop.body().ops.back();
  std::vector<const Op*> chain;
  for (Value value = loop.carried()[slot]; kernel.dataflow.users(value).size() == 1;
       value = chain.back()->result()) {
    const Op& user = *kernel.dataflow.users(value)[0];
    if (&user == &next && next.operands[slot] == value) return chain;
    if (!is_fed_by_producer(kernel, user) || user.attrs.flag(Attr::AInRegisters) ||
        user.operands[2] != value || !is_last_user(kernel, user))
      break;
    chain.push_back(&user);
  }
  return {};
}

bool awaits_a_pipeline_twice(const ir::Block& block) {
  std::set<Value> awaited;
  return std::ranges::any_of(block.ops, [&](const Op& op) {
    return op.code == Opcode::ConsumerWait && !awaited.insert(op.operands[0]).second;
  });
}

/// Whether all the MMAs of a loop only accumulate.
bool can_overlap_iterations(const KernelAnalysis& kernel, const Op& loop) {
  const std::vector<Op>& ops = loop.body().ops;
  if (loop.code != Opcode::For || ops.back().code != Opcode::Continue) return false;
  int64_t accumulating = 0;
  for (size_t slot = 0; slot < loop.carried().size(); ++slot)
    accumulating += std::ssize(accumulating_chain(kernel, loop, slot));
  const auto has_one_stage = [&](const Op& op) {
    return op.code == Opcode::ConsumerWait &&
           kernel.dataflow.definition(op.operands[0])->attrs.get(Attr::MinStages) < 2;
  };
  return std::ranges::none_of(ops, has_one_stage) && accumulating > 0 &&
         accumulating == std::ranges::count_if(ops, is_mma) && !awaits_a_pipeline_twice(loop.body()) &&
         std::ranges::none_of(ops, [](const Op& op) { return op.family() == ir::Family::Control; });
}

/// Keeps one iteration's MMAs in flight while the next one's are issued, and so releases their stages an
/// iteration late.
void overlap_iterations(const KernelAnalysis& kernel, Editor& editor, const Op& loop) {
  const std::vector<Op>& ops = loop.body().ops;
  std::vector<const Op*> mmas, late;
  std::vector<Value> results;
  for (size_t slot = 0; slot < loop.carried().size(); ++slot) {
    const std::vector<const Op*> chain = accumulating_chain(kernel, loop, slot);
    mmas.insert(mmas.end(), chain.begin(), chain.end());
    if (!chain.empty()) results.push_back(loop.results[slot]);
  }
  for (const Op* mma : mmas) set_flag(Editor::modify(*mma).attrs, Attr::InPlace);
  for (const Op& op : ops) {
    if (op.code != Opcode::ConsumerRelease) continue;
    editor.erase(op);
    const bool is_late =
        std::ranges::any_of(mmas, [&](const Op* mma) { return reads(kernel, *mma, op.operands[0]); });
    is_late ? late.push_back(&op) : add_release(kernel, op, nullptr, editor.before(op));
  }
  const auto finish = [&](Rewriter out, const std::vector<Value>& finished, size_t pending,
                          Value has_iterated) {
    out.add(Opcode::MmaWait, finished, {}, {{Attr::Pending, number(pending)}});
    std::vector<ir::Block> branches(2);
    for (const Op* release : late)
      add_release(kernel, *release, nullptr, Rewriter(out.function(), branches[0]));
    for (ir::Block& branch : branches) branch.ops.push_back({Opcode::Yield});
    out.add(Opcode::If, {has_iterated}, {}, {}, std::move(branches));
  };
  Op& changed = Editor::modify(loop);
  Rewriter before = editor.before(loop);
  const ir::Type flag = ir::Type::tile(Scalar::I1);
  changed.operands.push_back(before.constant(Scalar::I1, 0));
  changed.regions[0].ops.back().operands.push_back(before.constant(Scalar::I1, 1));
  finish(editor.before(ops.back()), {}, mmas.size(),
         changed.regions[0].arguments.emplace_back(before.function().new_value(flag)));
  finish(editor.after(loop), results, 0, changed.results.emplace_back(before.function().new_value(flag)));
}

/// If a loop starts all its MMAs together, each warpgroup does so in its turn, and the others do the rest
/// meanwhile.
void mark_ping_pong(const KernelAnalysis& kernel, const ir::Block& body) {
  std::vector<const Op*> mmas;
  ir::walk(body, [&](const Op& op) {
    if (is_mma(op)) mmas.push_back(&op);
  });
  const auto qualifies = [&](const Op* mma) {
    return kernel.dataflow.block_of(*mma) == &body && is_fed_by_producer(kernel, *mma);
  };
  const auto takes_no_time = [&](const Op& op) {
    if (op.code == Opcode::ConsumerWait)
      return is_by_producer(copy_of(*kernel.dataflow.definition(op.operands[0])));
    return is_mma(op) || op.code == Opcode::ConsumerRelease ||
           (op.regions.empty() && !op.results.empty() && op.family() != ir::Family::Write &&
            !kernel.sources.is_materialised(op.result()));
  };
  // A second stage may be refilled only after the other warpgroups have had their turn, which would deadlock.
  if (consumer_threads(kernel.function).warps == kWarpsInGroup || mmas.empty() ||
      awaits_a_pipeline_twice(body) || !std::ranges::all_of(mmas, qualifies) ||
      !std::all_of(mmas.front(), mmas.back(), takes_no_time))
    return;
  set_flag(Editor::modify(*mmas.front()).attrs, Attr::TakesTurn);
  set_flag(Editor::modify(*mmas.back()).attrs, Attr::PassesTurn);
}

}  // namespace

void place_waits(ir::Function& kernel, PassContext& /*context*/) {
  const KernelAnalysis analysis(kernel);
  Editor editor(kernel);
  std::vector<const Op*> loops;
  transform::for_each_block(kernel.body, [&](const ir::Block& block) {
    const Op* owner = analysis.dataflow.owner(&block);
    if (owner && owner->is_loop() && can_overlap_iterations(analysis, *owner)) return loops.push_back(owner);
    if (owner && owner->is_loop()) mark_ping_pong(analysis, block);
    BlockWaits(analysis, editor).run(block);
  });
  // Last, because it gives the loops values that the analysis does not know.
  for (const Op* loop : loops) overlap_iterations(analysis, editor, *loop);
  editor.apply();
}

}  // namespace anytile::gpu
