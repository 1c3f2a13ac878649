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

/// Counts, for each axis of the grid, the accesses that a step along it moves only a little way.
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
  /// Back to the block's number, but not through a product with something unknown, which is a stride.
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
  bool has_product = false;
  ir::walk(function.body, [&](const Op& op) {
    if (op.is_access()) votes.add(op);
    has_product |= op.code == Opcode::MmaF || op.code == Opcode::MmaI;
  });
  // What a product's blocks gain from their order is reuse, which either order gives.
  const size_t fastest = has_product || analysis::may_wait_for_other_blocks(function) ? 0 : votes.winner();
  ir::walk(function.body, [&](Op& op) {
    if (op.code == Opcode::BlockId || op.code == Opcode::GridSize)
      std::swap(op.results[0], op.results[fastest]);
  });
  return fastest;
}

}  // namespace anytile::transform
