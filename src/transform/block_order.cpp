// Swaps the axes of the grid, so that consecutive tile blocks step through contiguous memory.
//
// Every backend runs x fastest. The launch swaps the grid to match, by `LaunchPlan::fastest_axis`.
#include <algorithm>
#include <set>

#include "analysis/memory_effects.h"
#include "analysis/views.h"
#include "transform/passes.h"

namespace anytile::transform {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

/// Each access votes for the grid axes that index its unit-stride dimension.
class Votes {
 public:
  explicit Votes(const analysis::Dataflow& dataflow) : dataflow_(dataflow) {}

  void add(const Op& access) {
    seen_.clear();
    if (!analysis::is_view_access(access)) return follow(analysis::accessed_location(access));
    for (const analysis::ViewAxis& axis : analysis::accessed_view(dataflow_, access).axes)
      if (axis.stride.is(1)) follow(axis.index);
  }

  size_t winner() const { return std::ranges::max_element(counts_) - counts_.begin(); }

 private:
  /// Traces an index back to block ids. It stops at a multiplication by a run-time value, which is a stride.
  void follow(Value value) {
    const Op* op = dataflow_.definition(value);
    if (!op || !seen_.insert(value).second) return;
    if (op->code == Opcode::BlockId) ++counts_[std::ranges::find(op->results, value) - op->results.begin()];
    if (op->code == Opcode::MulI && !dataflow_.splat(op->operands[0]) && !dataflow_.splat(op->operands[1]))
      return;
    if (op->is_elementwise() || op->family() == ir::Family::Rearrange)
      for (const Value operand : op->operands) follow(operand);
  }

  const analysis::Dataflow& dataflow_;
  std::set<Value> seen_;
  std::array<int, 3> counts_{};
};

}  // namespace

size_t order_blocks(ir::Function& function) {
  const analysis::Dataflow dataflow(function);
  Votes votes(dataflow);
  bool has_mma = false;
  ir::walk(function.body, [&](const Op& op) {
    if (op.is_access()) votes.add(op);
    has_mma |= op.code == Opcode::MmaF || op.code == Opcode::MmaI;
  });
  // A matmul reuses one operand in either order. Tile blocks that wait for each other may rely on theirs.
  const size_t fastest = has_mma || analysis::may_wait_for_other_blocks(function) ? 0 : votes.winner();
  ir::walk(function.body, [&](Op& op) {
    if (op.code == Opcode::BlockId || op.code == Opcode::GridSize)
      std::swap(op.results[0], op.results[fastest]);
  });
  return fastest;
}

}  // namespace anytile::transform
