// The rules of the index analysis: the facts of one operation's result, from those of its operands.
// index_facts.cpp applies them along the control flow.
#pragma once

#include "analysis/index_facts.h"

namespace anytile::analysis {

/// The largest power of two that divides `n`, up to a limit that also stands for zero.
int64_t divisibility_of(int64_t n);

/// The longest runs along `axis` that are contiguous without wrapping, as signed or unsigned.
int64_t unwrapped_run(const TileFacts& facts, size_t axis, const ir::Type& type, bool is_signed);

/// What holds for any value of this type.
TileFacts unknown_facts(const ir::Type& type);

/// The facts that hold for a value that may be either `a` or `b`.
TileFacts join(const TileFacts& a, const TileFacts& b);

/// Lets each fact strengthen the others.
void close(TileFacts& facts, const ir::Type& type);

/// The facts of result number `index` of an operation that is not control flow.
TileFacts infer_facts(const Dataflow& dataflow, const ir::ValueMap<TileFacts>& facts, const ir::Op& op,
                      size_t index);

}  // namespace anytile::analysis
