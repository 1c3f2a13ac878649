// Values that a kernel must not rely on, followed from where they arise.
//
// The padding of an edge tile may well cause a division by zero or an overflow, which is harmless if the
// result is masked or never stored. So an operation only taints its result, and the finding comes when a
// taint is used: stored, or made an address or a mask, or branched on. Only an integer that overflowed may be
// stored, as hashes are.
#pragma once

#include <map>

#include "check/tile.h"
#include "ir/arithmetic.h"

namespace anytile::check {

/// Why a value was last tainted in one tile block, recorded for its first tainted element.
struct Cause {
  size_t element = 0;
  std::array<uint64_t, 3> operands = {};
  uint64_t result = 0;
  uint32_t array = 0;  ///< The origin of a load that was padded.
};

/// By `Shadow::source`.
using Causes = std::map<uint32_t, Cause>;

/// Gives the result of an element-wise operation the taints and origins of its operands.
void inherit(const ir::Arithmetic& op, Operands operands, Tile& result);

/// Taints where integer arithmetic overflowed, or divided by zero.
void taint_integers(const ir::Arithmetic& op, Operands operands, ir::Value value, Tile& result,
                    Causes& causes);

/// Taints the NaNs that `op` made of other numbers, and the infinities that it made of finite ones.
void taint_not_finite(const ir::Function& function, const ir::Op& op, Operands operands, Tile& result,
                      Causes& causes);

/// What happened, such as "65536 * 65536 does not fit in i32, and wraps to 0".
std::string describe(const ir::Function& function, const ir::Op& op, const Cause& cause);

}  // namespace anytile::check
