#include "gpu/transform/block_schedule.h"

#include "support/support.h"

namespace anytile::codegen::gpu {

using analysis::dependence_of;
using analysis::kAlongX;
using analysis::kAlongY;
using ir::Op;
using ir::Opcode;
using ir::Value;

BlockSchedule schedule_blocks(const KernelAnalysis& kernel, ThreadShape threads, const Choices& choices,
                              PipelinePlan& pipeline) {
  const analysis::Dataflow dataflow(pipeline.producer);
  const ir::ValueMap<uint8_t> axes = analysis::block_dependence(pipeline.producer);
  bool is_uneven = false, can_work_out_neighbour = true, may_share = false;
  std::array<int64_t, 4> looped_bytes{};  // By which of x and y they vary along.
  ir::walk(pipeline.producer.body, [&](const Op& op) {
    const auto steering = std::span(op.operands).first(ir::info(op.code).single_operands());
    if (op.family() == ir::Family::Control) {
      is_uneven |= dependence_of(axes, steering) != 0;
      can_work_out_neighbour &=
          dependence_of(axes, op.results) == 0 && (!op.is_loop() || dependence_of(axes, op.carried()) == 0);
    } else if (op.code == Opcode::LoadView && pipeline.loads.contains(op.result()) &&
               dataflow.loop_depth(dataflow.block_of(op)) > 0) {
      looped_bytes[dependence_of(axes, op.operands) & (kAlongX | kAlongY)] +=
          pipeline.loads.at(op.result()).matrix.bytes();
      may_share |=
          std::ranges::none_of(op.list(), [&](Value index) { return dataflow.grid_axis(index) == 0; });
    }
  });
  const bool is_free = !analysis::may_wait_for_other_blocks(kernel.function);
  const bool can_pair = is_free && !is_uneven && can_work_out_neighbour;
  if (choices.cluster > (can_pair ? 2 : 1))
    fail("kernel '{}' cannot have a cluster of {}: {}", kernel.function.name, choices.cluster,
         can_pair ? "its blocks share their loads in pairs" : "its blocks may not run in step");
  const bool should_pair = can_pair && may_share && threads.warps > kWarpsInGroup;
  const BlockSchedule schedule{
      .in_bands = is_free && looped_bytes[kAlongX] > 0,
      .is_y_fastest = is_free && looped_bytes[kAlongY] > 0 && looped_bytes[kAlongX] > looped_bytes[kAlongY],
      .is_drawn = is_free && is_uneven,
      .cluster = static_cast<int>(pinned_or(choices.cluster, should_pair ? 2 : 1))};
  for (auto& [tile, access] : pipeline.loads) access.choose_box(schedule.cluster > 1 && access.has_halves());
  return schedule;
}

}  // namespace anytile::codegen::gpu
