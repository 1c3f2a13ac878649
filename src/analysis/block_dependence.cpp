#include "analysis/block_dependence.h"

#include <utility>

#include "analysis/dataflow.h"

namespace anytile::analysis {

using ir::Op;
using ir::Opcode;
using ir::Value;

uint8_t dependence_of(const ir::ValueMap<uint8_t>& axes, std::span<const Value> values) {
  uint8_t all = 0;
  for (const Value value : values)
    if (value) all |= axes[value];
  return all;
}

ir::ValueMap<uint8_t> block_dependence(const ir::Function& function) {
  return dependence_on(function, Opcode::BlockId);
}

ir::ValueMap<uint8_t> dependence_on(const ir::Function& function, Opcode source) {
  ir::ValueMap<uint8_t> axes(function);
  const std::vector<Flow> flows = control_flows(function);
  for (bool changed = true; std::exchange(changed, false);) {
    const auto add = [&](Value value, uint8_t more) {
      changed |= (more & ~axes[value]) != 0;
      axes[value] |= more;
    };
    ir::walk(function.body, [&](const Op& op) {
      // What a loop carries reaches its results slot by slot, through the flows.
      const uint8_t inherited = dependence_of(axes, op.deciding_operands());
      for (size_t i = 0; i < op.results.size(); ++i)
        add(op.results[i], op.code == source ? 1 << i : inherited);
      if (op.code == Opcode::For) add(op.body().arguments[0], axes[op.operands[0]] | axes[op.operands[2]]);
    });
    for (const Flow& flow : flows) add(flow.to, axes[flow.from]);
  }
  return axes;
}

}  // namespace anytile::analysis
