#include "gpu/transform/roles.h"

#include "gpu/transform/kernel_analysis.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

bool is_producers_step(const analysis::Dataflow& dataflow, const Op& op) {
  constexpr std::array kSteps{Opcode::ProducerAcquire, Opcode::ProducerCommit, Opcode::TmaLoad,
                              Opcode::CopyView, Opcode::CopyPtr};
  return contains(kSteps, op.code) && std::ranges::any_of(op.operands, [&](Value operand) {
           if (!operand) return false;
           const Value pipeline = dataflow.function().type(operand).kind == ir::Type::Kind::Pipeline
                                      ? operand
                                      : pipeline_of(dataflow, operand);
           return pipeline && is_by_producer(copy_of(*dataflow.definition(pipeline)));
         });
}

}  // namespace

bool has_producer(const ir::Function& kernel) {
  return transform::has_op(
      kernel.body, [](const Op& op) { return op.code == Opcode::Pipeline && is_by_producer(copy_of(op)); });
}

bool declares_for_producer(const Op& op, std::vector<Value>& declared) {
  const bool declares = (op.code == Opcode::Pipeline && is_by_producer(copy_of(op))) ||
                        (op.code == Opcode::AllocShared && contains(declared, op.operands[0]));
  if (declares) declared.push_back(op.result());
  return declares;
}

ir::Function producer_program(ir::Function kernel) {
  const analysis::Dataflow dataflow(kernel);
  transform::slice(
      kernel, [&](const Op& op) { return op.code == Opcode::Forward || is_producers_step(dataflow, op); });
  return kernel;
}

ir::Function consumer_program(ir::Function kernel) {
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (is_producers_step(dataflow, op)) editor.erase(op);
    if (op.code == Opcode::Forward) op.operands[1] = {};
  });
  editor.apply();
  transform::remove_dead_code(kernel);
  return kernel;
}

}  // namespace anytile::gpu
