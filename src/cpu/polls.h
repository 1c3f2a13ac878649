// Where generated code calls its host, so that Ctrl-C can stop it and other tile blocks can run while it
// waits.
//
// Each loop spends fuel by the size of its body, and polls when none is left. A loop that waits for other
// blocks also sums a hash of what its atomics read. When one iteration's sum equals the last one's, the loop
// is spinning; a loop that takes work from a counter never repeats itself, and so runs undisturbed.
#pragma once

#include "codegen/emit/lowering.h"

namespace anytile::codegen::cpu {

class Polls {
 public:
  explicit Polls(Lowering& out);

  /// Call this before emitting the loop's header.
  void before_loop(const ir::Op& loop);
  void start_iteration(const ir::Op& loop);
  /// Call this after an atomic has read the element `value` from `address`.
  void note_atomic(const Expr& address, const Expr& value);

  /// The declarations that the entry function must start with. `resume` restores the state that other code
  /// may change during a poll. A poll that is told to stop jumps to the label `stop`.
  static std::vector<std::string> declarations(std::string_view resume);
  static std::vector<Helper> helpers();

 private:
  /// Chooses the loops that poll. Returns roughly how many elements `block` computes outside those loops.
  int64_t plan(const ir::Block& block);
  std::optional<int64_t> constant_trip_count(const ir::Op& loop) const;

  Lowering& out_;
  bool may_wait_;
  std::map<const ir::Op*, int64_t> costs_;  ///< Of one iteration, for the loops that poll.
  std::map<const ir::Op*, Expr> spins_;     ///< The state of at_spin, for the loops that may wait.
};

}  // namespace anytile::codegen::cpu
