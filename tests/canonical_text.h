#pragma once

#include "ir/text.h"
#include "support/support.h"
#include "transform/editor.h"

namespace anytile {

/// C++ leaves open the order of a call's arguments, and so of the scalar arithmetic that a pass builds in
/// them. Here each such operation moves to just before its first use, or goes if it has none.
inline std::string canonical_text(ir::Function kernel) {
  transform::for_each_block(kernel.body, [&](ir::Block& block) {
    std::map<ir::Value, ir::Op> unplaced;
    std::vector<ir::Op> placed;
    const std::function<void(const ir::Op&)> place = [&](const ir::Op& op) {
      transform::for_each_use(op, [&](ir::Value value) {
        if (const auto definition = unplaced.extract(value)) place(definition.mapped());
      });
      placed.push_back(op);
    };
    for (const ir::Op& op : block.ops) {
      const bool is_arithmetic =
          op.is_elementwise() ||
          contains(std::array{ir::Opcode::Constant, ir::Opcode::Special, ir::Opcode::MapBits}, op.code);
      if (is_arithmetic && kernel.type(op.result()).size() == 1)
        unplaced.emplace(op.result(), op);
      else
        place(op);
    }
    block.ops = std::move(placed);
  });
  return ir::print(kernel);
}

}  // namespace anytile
