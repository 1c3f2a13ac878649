#include "analysis/dataflow.h"
#include "transform/front_end.h"
#include "transform/rewriter.h"

namespace anytile::transform {

void fuse_multiply_add(ir::Function& function) {
  using ir::Opcode;
  const ir::Function original = function;
  const analysis::Dataflow dataflow(original);
  rewrite(function, original, [&](const ir::Op& op, Rewriter& out) {
    if (op.code != Opcode::AddF && op.code != Opcode::SubF) return false;
    for (const size_t side : {0, 1}) {
      const ir::Op* product = dataflow.definition(op.operands[side]);
      if (!product || product->code != Opcode::MulF || product->attrs != op.attrs ||
          dataflow.users(product->result()).size() > 1)
        continue;
      std::vector<ir::Value> operands{product->operands[0], product->operands[1], op.operands[1 - side]};
      if (op.code == Opcode::SubF) {
        ir::Value& negated = operands[side == 0 ? 2 : 0];
        negated = out.make(Opcode::NegF, {negated}, out.type(negated));
      }
      out.add(Opcode::Fma, std::move(operands), {}, op.attrs);
      out.replace_results_of(op);
      return true;
    }
    return false;
  });
}

}  // namespace anytile::transform
