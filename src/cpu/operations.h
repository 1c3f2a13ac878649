// The lowering of each kind of operation on tiles.
#pragma once

#include "cpu/context.h"
#include "cpu/polls.h"

namespace anytile::codegen::cpu {

// view_accesses.cpp
void lower_view_load(Context& context, const ir::Op& op);
void lower_view_store(Context& context, const ir::Op& op);
/// The prefetch distance, in elements, where the next tile follows this one in memory.
Expr distance_in_stream(const Context& context, const ir::Op& load);
/// Computes a run of what `store` stores, and writes its first `count` elements to `to`. If those are fewer
/// than all, it leaves the whole run at the pointer that it returns.
Expr store_run(Context& context, const ir::Op& store, const Run& run, const Expr& to, const Expr& count);
/// Writes a part of such a run.
void store_part(Context& context, const ir::Op& store, const Expr& to, const Expr& from, const Expr& count);
/// A bool in memory may be any byte, so a load compares it with zero.
inline Expr normalised(ir::Scalar scalar, const Expr& loaded) {
  return scalar == ir::Scalar::I1 ? loaded + " != 0" : loaded;
}
/// Shorter contiguous runs are accessed element by element, since testing their bounds costs too much.
constexpr int64_t kShortestRun = 4;

// pointer_accesses.cpp
void lower_pointer_access(Context& context, const ir::Op& op);
void lower_atomic(Context& context, Polls& polls, const ir::Op& op);

// reductions.cpp
void lower_reduction(Context& context, const ir::Op& op);

}  // namespace anytile::codegen::cpu
