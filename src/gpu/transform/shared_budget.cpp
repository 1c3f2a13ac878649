#include "gpu/transform/shared_budget.h"

#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/staged_tiles.h"

namespace anytile::gpu {

SharedBudget shared_budget(const KernelAnalysis& kernel) {
  SharedBudget budget;
  int64_t pipelined = 0, kept = 0, staged = 0;
  const auto bytes_at = [&](Value shared) {
    return round_up(bytes_of(kernel.type(shared)), kSwizzleAlignment);
  };
  // The allocator may leave gaps between buffers that live long, so each counts as if it lived throughout.
  const auto is_kept = [&](Value shared) {
    return std::ranges::count_if(kernel.dataflow.users(shared),
                                 [](const Op* user) { return is_mma(*user); }) > 1;
  };
  ir::walk(kernel.function.body, [&](const Op& op) {
    if (op.code == Opcode::Pipeline) pipelined += kPipelineOverhead;
    if (op.code == Opcode::AllocShared && op.operands[0]) {
      const ir::Attributes& pipeline = kernel.dataflow.definition(op.operands[0])->attrs;
      pipelined += bytes_at(op.result()) * pipeline.get(Attr::MinStages);
      if (pipeline.flag(Attr::Innermost)) {
        budget.stage_bytes += bytes_at(op.result());
        budget.least_stages = std::max(budget.least_stages, pipeline.get(Attr::MinStages));
      }
    } else if (op.code == Opcode::AllocShared && is_kept(op.result())) {
      kept += bytes_at(op.result());
    }
    int64_t bytes = 0;
    for (const Value operand : is_mma(op) ? op.operands : std::vector<Value>{})
      if (kernel.type(operand).is_shared() && !pipeline_of(kernel.dataflow, operand) && !is_kept(operand))
        bytes += bytes_at(operand);
    staged = std::max(staged, bytes);
  });
  budget.least_bytes = pipelined + kept + staged + kSwizzleAlignment;
  return budget;
}

}  // namespace anytile::gpu
