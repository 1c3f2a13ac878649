#include <algorithm>
#include <set>
#include <utility>

#include "transform/front_end.h"

namespace anytile::transform {
namespace {

using ir::Op;
using ir::Value;

bool uses_any(const Op& op, const std::set<Value>& values) {
  const auto uses = [&](const Op& inner) { return uses_any(inner, values); };
  return std::ranges::any_of(op.operands, [&](Value operand) { return values.contains(operand); }) ||
         std::ranges::any_of(op.regions,
                             [&](const ir::Block& region) { return std::ranges::any_of(region.ops, uses); });
}

/// Moves the invariant operations of `body` to the end of `outside`.
void move_out(ir::Block& body, std::vector<Op>& outside) {
  std::set<Value> varying(body.arguments.begin(), body.arguments.end());
  for (Op& op : std::exchange(body.ops, {})) {
    // An `assume` stays in the loop, since it need not hold if the loop never runs.
    const bool stays =
        op.family() > ir::Family::Pure || op.code == ir::Opcode::Assume || uses_any(op, varying);
    if (stays) varying.insert(op.results.begin(), op.results.end());
    (stays ? body.ops : outside).push_back(std::move(op));
  }
}

void hoist(ir::Block& block) {
  for (Op& op : std::exchange(block.ops, {})) {
    for (ir::Block& region : op.regions) hoist(region);
    if (op.is_loop()) move_out(op.regions[0], block.ops);
    block.ops.push_back(std::move(op));
  }
}

}  // namespace

void hoist_invariants(ir::Function& function) { hoist(function.body); }

}  // namespace anytile::transform
