#include "gpu/thread/barriers.h"

#include <set>

namespace anytile::codegen::gpu {
namespace {

constexpr size_t kGlobal = SIZE_MAX;

/// The buffers, or kGlobal, that threads may have touched since their last barrier, and whether by writing.
using Pending = std::set<std::pair<size_t, bool>>;

void merge(Pending& into, const Pending& more) { into.insert(more.begin(), more.end()); }

class BarrierPlacer {
 public:
  explicit BarrierPlacer(ThreadProgram& program) : program_(program) {}

  void run() {
    // A resident block runs the body again for its next block of the grid.
    Pending entry;
    for (size_t known = SIZE_MAX; known != entry.size();) {
      known = entry.size();
      merge(at_next_block_, visit(program_.compute, entry));
      if (program_.is_resident()) merge(entry, at_next_block_);
      std::erase_if(entry, [](const auto& touch) { return touch.first == kGlobal; });
    }
  }

 private:
  struct LoopExits {
    Pending continues, breaks;
  };

  bool overlap(size_t first, size_t second) const {
    if (first == kGlobal || second == kGlobal) return first == second;
    const SharedBuffer &a = program_.buffers[first], &b = program_.buffers[second];
    return a.in_workspace == b.in_workspace && a.offset < b.offset + program_.bytes_of(b) &&
           b.offset < a.offset + program_.bytes_of(a);
  }

  /// Adds what `top` touches to `pending`, and returns whether a barrier must come first.
  bool advance(const Statement& top, Pending& pending) const {
    Pending touched;
    bool races = false;
    const auto touch = [&](size_t where, bool is_write, bool must_wait) {
      touched.emplace(where, is_write);
      for (const auto& [earlier, wrote] : pending)
        races |= must_wait && (is_write || wrote) && overlap(where, earlier);
    };
    walk(top, [&](const Statement& statement) {
      for_each_buffer(statement, [&](size_t buffer, bool is_write) {
        if (!program_.buffers[buffer].is_asynchronous) touch(buffer, is_write, true);
      });
      if (const auto* code = std::get_if<Code>(&statement.what); code && code->is_atomic)
        touch(kGlobal, true, code->is_ordered);
      const auto* access = std::get_if<Access>(&statement.what);
      if (access && !access->buffer && !access->is_stable)
        touch(kGlobal, access->is_store, access->is_ordered);
    });
    if (races) pending.clear();
    merge(pending, touched);
    return races;
  }

  /// Barriers are only ever added, so repeating until nothing more is pending at the top ends.
  Pending visit_loop(Scope& loop, Pending head) {
    loops_.emplace_back();
    for (size_t known = SIZE_MAX; known != head.size();) {
      known = head.size();
      merge(head, visit(loop.body, head));
      merge(head, loops_.back().continues);
    }
    merge(head, loops_.back().breaks);
    loops_.pop_back();
    return head;
  }

  Pending visit(Statements& statements, Pending pending) {
    for (auto at = statements.begin(); at != statements.end(); ++at) {
      auto* scope = std::get_if<Scope>(&at->what);
      const auto* sync = std::get_if<Sync>(&at->what);
      if (scope && scope->kind == ScopeKind::Loop) {
        pending = visit_loop(*scope, pending);
      } else if (scope && scope->kind == ScopeKind::Branch) {
        const Pending taken = visit(scope->body, pending);
        pending = visit(scope->otherwise, pending);
        merge(pending, taken);
      } else if (const auto* jump = std::get_if<Jump>(&at->what)) {
        merge(jump->kind == JumpKind::NextBlock ? at_next_block_
              : jump->kind == JumpKind::Break   ? loops_.back().breaks
                                                : loops_.back().continues,
              pending);
        pending.clear();
      } else if (sync && sync->kind == Sync::Kind::Block) {
        pending.clear();
      } else if (advance(*at, pending)) {
        at = statements.insert(at, {Sync{Sync::Kind::Block}, at->location}) + 1;
      }
    }
    return pending;
  }

  ThreadProgram& program_;
  std::vector<LoopExits> loops_;
  Pending at_next_block_;
};

}  // namespace

void place_barriers(ThreadProgram& program) {
  BarrierPlacer(program).run();
  // The warpgroup whose turn it is would wait at a barrier for those that wait for their turn.
  bool is_in_turn = false;
  for (const Statement& top : program.compute)
    walk(top, [&](const Statement& statement) {
      const auto* sync = std::get_if<Sync>(&statement.what);
      if (!sync) return;
      is_in_turn = sync->kind == Sync::Kind::TakeTurn || (is_in_turn && sync->kind != Sync::Kind::PassTurn);
      if (is_in_turn && sync->kind == Sync::Kind::Block) program.takes_turns = false;
    });
}

}  // namespace anytile::codegen::gpu
