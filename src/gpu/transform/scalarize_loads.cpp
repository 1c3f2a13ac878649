#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

bool is_only_taken_apart(const analysis::Dataflow& dataflow, const Op& load) {
  const ir::Function& kernel = dataflow.function();
  const auto takes_one_element = [&](const Op* user) {
    return user->code == Opcode::Extract && is_scalar(kernel.type(user->result())) &&
           std::ranges::all_of(user->list(), [&](Value index) { return dataflow.splat(index).has_value(); });
  };
  // The index of an element then cannot overflow 64 bits.
  const auto is_narrow = [&](Value index) { return kernel.type(index).scalar() != Scalar::I64; };
  return std::ranges::all_of(dataflow.users(load.result()), takes_one_element) &&
         std::ranges::all_of(load.list(), is_narrow);
}

void load_element(const analysis::Dataflow& dataflow, const Op& load, const Op& extract,
                  transform::Rewriter out) {
  ir::Type elements = out.type(load.operands[0]);
  const ir::Shape tile = std::exchange(elements.shape, out.type(extract.result()).shape);
  const Value tensor = dataflow.definition(load.operands[0])->operands[0];
  std::vector<Value> operands{out.make(Opcode::MakePartitionView, {tensor}, elements), Value{}};
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const Value first = out.binary(Opcode::MulI, out.resize(load.list()[axis], Scalar::I64, true),
                                   out.constant(Scalar::I64, tile[axis]));
    const uint64_t within = dataflow.splat(extract.list()[axis]).value_or(0) % tile[axis];
    operands.push_back(out.binary(Opcode::AddI, first, out.constant(Scalar::I64, number(within))));
  }
  out.add(Opcode::LoadView, operands, {out.type(extract.result()), ir::Type::token()}, load.attrs);
  out.last().results[0] = extract.result();
}

}  // namespace

void scalarize_loads(ir::Function& kernel, PassContext& /*context*/) {
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.code != Opcode::LoadView || op.is_atomic() || !is_only_taken_apart(dataflow, op)) return;
    for (const Op* extract : dataflow.users(op.result())) {
      load_element(dataflow, op, *extract, editor.before(op));
      editor.erase(*extract);
    }
  });
  editor.apply();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
