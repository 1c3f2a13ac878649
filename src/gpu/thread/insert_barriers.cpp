#include "gpu/thread/buffer_uses.h"
#include "gpu/thread/thread_passes.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

struct Touch {
  Value buffer;  ///< None for global memory.
  bool is_write = false;
  int64_t chain = 0, ownership = 0;  ///< Of an access to global memory.

  auto operator<=>(const Touch&) const = default;
};

/// What threads may have touched since their last barrier.
using Pending = std::set<Touch>;

void merge(Pending& into, const Pending& more) { into.insert(more.begin(), more.end()); }

Op sync_before(const Op& op, Sync kind) {
  return {Opcode::Sync, {Value{}}, {}, {{Attr::Sync, number(kind)}}, {}, op.location};
}

class BarrierInserter {
 public:
  explicit BarrierInserter(ir::Function& program) : program_(program) {
    std::map<Value, int64_t> stages;
    ir::walk(program.body, [&](const Op& op) {
      if (op.code == Opcode::Pipeline) stages[op.result()] = op.attrs.get(Attr::Stages);
      if (op.code != Opcode::Buffer || op.attrs.flag(Attr::Dedicated)) return;
      const int64_t start = op.attrs.get(Attr::Offset);
      places_[op.result()] = {
          start, start + op.attrs.get(Attr::Bytes) * (op.operands[0] ? stages.at(op.operands[0]) : 1),
          op.attrs.flag(Attr::InWorkspace)};
    });
  }

  Pending visit(ir::Block& block, Pending pending) {
    for (auto at = block.ops.begin(); at != block.ops.end(); ++at) {
      if (at->is_loop()) {
        // One barrier ahead of the loop spares one in every iteration.
        Pending global = pending;
        std::erase_if(global, [](const Touch& touch) { return static_cast<bool>(touch.buffer); });
        if (!global.empty() && advance(*at, global)) {
          at = block.ops.insert(at, sync_before(*at, Sync::Barrier)) + 1;
          pending.clear();
        }
        pending = visit_loop(at->regions[0], pending);
      } else if (at->code == Opcode::If || at->code == Opcode::Roles) {
        const Pending taken = visit(at->regions[0], pending);
        pending = visit(at->regions[1], pending);
        merge(pending, taken);
      } else if (at->code == Opcode::TileBlock) {
        // Nothing orders the global accesses of two tile blocks.
        std::erase_if(pending, [](const Touch& touch) { return !touch.buffer; });
        pending = visit(at->regions[0], pending);
        merge(pending, std::exchange(returns_, {}));
      } else if (at->family() == ir::Family::Terminator && at->code != Opcode::Yield) {
        merge(at->code == Opcode::Return  ? returns_
              : at->code == Opcode::Break ? loops_.back().breaks
                                          : loops_.back().continues,
              std::exchange(pending, {}));
      } else if (is_sync(*at, Sync::Barrier) || is_sync(*at, Sync::Cluster)) {
        pending.clear();
      } else if (advance(*at, pending)) {
        at = block.ops.insert(at, sync_before(*at, Sync::Barrier)) + 1;
      }
    }
    return pending;
  }

 private:
  struct Place {
    int64_t start, end;
    bool is_in_workspace;
  };
  struct LoopExits {
    Pending continues, breaks;
  };

  /// Whether two threads may reach the same place by these.
  bool overlap(const Touch& first, const Touch& second) const {
    if (!first.buffer || !second.buffer)
      return first.buffer == second.buffer && first.chain == second.chain &&
             (first.ownership == 0 || first.ownership != second.ownership);
    const Place &a = places_.at(first.buffer), &b = places_.at(second.buffer);
    return a.is_in_workspace == b.is_in_workspace && a.start < b.end && b.start < a.end;
  }

  /// Adds what `top` touches to `pending`, and returns whether a barrier must come first.
  bool advance(const Op& top, Pending& pending) const {
    Pending touched;
    bool races = false;
    const auto add = [&](const Touch& touch, bool must_wait) {
      if (touch.buffer && !places_.contains(touch.buffer)) return;
      touched.insert(touch);
      for (const Touch& earlier : pending)
        races |= must_wait && (touch.is_write || earlier.is_write) && overlap(touch, earlier);
    };
    const auto look_at = [&](const Op& op) {
      // A pipeline orders its copies with its readers, so its buffer's declaration stands for them all.
      if (op.code == Opcode::Buffer && op.operands[0]) add({op.result(), true}, true);
      if (op.code != Opcode::CpAsync)
        for_each_buffer(program_, op, [&](Value buffer) { add({buffer, op.code == Opcode::Store}, true); });
      if (op.attrs.has(Attr::Chain))
        add({{},
             op.code != Opcode::Load && op.code != Opcode::CpAsync,
             op.attrs.get(Attr::Chain),
             op.attrs.get(Attr::Ownership)},
            op.attrs.flag(Attr::Follows));
    };
    look_at(top);
    for (const ir::Block& region : top.regions) ir::walk(region, look_at);
    if (races) pending.clear();
    merge(pending, touched);
    return races;
  }

  /// Barriers are only ever added, so repeating until nothing more is pending at the top ends.
  Pending visit_loop(ir::Block& body, Pending head) {
    loops_.emplace_back();
    for (size_t known = SIZE_MAX; known != head.size();) {
      known = head.size();
      visit(body, head);
      merge(head, loops_.back().continues);
    }
    merge(head, loops_.back().breaks);
    loops_.pop_back();
    return head;
  }

  const ir::Function& program_;
  std::map<Value, Place> places_;  ///< Of the buffers that have no synchronisation of their own.
  std::vector<LoopExits> loops_;
  Pending returns_;
};

/// The warpgroup whose turn it is would wait at a barrier for those that wait for their turn.
void give_up_ping_pong_around_barriers(ir::Function& program) {
  bool is_in_turn = false, is_blocked = false;
  ir::walk(program.body, [&](const Op& op) {
    is_in_turn = is_sync(op, Sync::TakeTurn) || (is_in_turn && !is_sync(op, Sync::PassTurn));
    is_blocked |= is_in_turn && is_sync(op, Sync::Barrier);
  });
  transform::for_each_block(program.body, [&](ir::Block& block) {
    std::erase_if(block.ops, [&](const Op& op) {
      return is_blocked && (is_sync(op, Sync::TakeTurn) || is_sync(op, Sync::PassTurn));
    });
  });
}

/// Each role's barriers are for its own threads.
void name_barriers(ir::Function& program, Op& roles) {
  for (const size_t role : {0, 1}) {
    const Value name = program.new_value(i32_type());
    std::vector<Op>& ops = roles.regions[role].ops;
    ops.insert(ops.begin(),
               {Opcode::Constant,
                {},
                {name},
                {{Attr::Values, ir::Integers{role == 0 ? kProducerBarrier : kConsumerBarrier}}}});
    ir::walk(roles.regions[role], [&](Op& op) {
      if (!is_sync(op, Sync::Barrier)) return;
      op.operands[0] = name;
      op.attrs.set(Attr::Count, roles.attrs.integers(Attr::Threads)[role]);
    });
  }
}

void widen_to_cluster(ir::Block& block) {
  for (auto at = block.ops.begin(); at != block.ops.end(); ++at) {
    if (!is_sync(*at, Sync::Barrier)) continue;
    at->attrs.set(Attr::Sync, number(Sync::Cluster));
    at = block.ops.insert(at, sync_before(*at, Sync::ClusterStarted)) + 1;
  }
}

}  // namespace

void insert_barriers(ir::Function& program, PassContext& /*context*/) {
  BarrierInserter(program).visit(program.body, {});
  give_up_ping_pong_around_barriers(program);
  for (Op& op : program.body.ops)
    if (op.code == Opcode::Roles) name_barriers(program, op);
  if (program.attrs.has(Attr::BlocksPerCta))
    ir::walk(program.body, [](Op& op) {
      if (is_sync(op, Sync::Barrier)) op.attrs.set(Attr::Sync, number(Sync::Warp));
    });
  if (program.attrs.has(Attr::Ctas)) transform::for_each_block(program.body, widen_to_cluster);
}

}  // namespace anytile::gpu
