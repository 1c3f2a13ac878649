#include "gpu/thread/launch_plan.h"

#include "analysis/dataflow.h"
#include "codegen/emit/source_writer.h"
#include "gpu/thread/buffer_uses.h"

namespace anytile::gpu {
namespace {

codegen::TensorMapPlan tensor_map_plan(const analysis::Dataflow& dataflow, const Op& map) {
  const auto scalar = map.attrs.get<Scalar>(Attr::AType);
  const ir::Integers& box = map.attrs.integers(Attr::Box);
  codegen::TensorMapPlan plan{.base_parameter = dataflow.parameter(map.operands[0]).value_or(0),
                              .element_bytes = ir::byte_size(scalar),
                              .extents = {},
                              .strides = {},
                              .box = {box.begin(), box.end()},
                              .swizzle_bytes = map.attrs.get<int>(Attr::Swizzle),
                              .rounds_to_tf32 = dataflow.function().type(map.operands[0]).scalar() != scalar};
  for (size_t i = 0; i < map.list().size(); ++i)
    (i < box.size() ? plan.extents : plan.strides)
        .push_back({dataflow.parameter(map.list()[i]), number(dataflow.splat(map.list()[i]).value_or(0))});
  return plan;
}

}  // namespace

codegen::LaunchPlan launch_plan_of(const ir::Function& program, const Target& target) {
  // A standalone kernel builds its own tensor maps, so its plan holds only the entry's name.
  if (target.is_standalone)
    return {.entry = codegen::unique_symbol(program.name), .parameter_bytes = {}, .tensor_maps = {}};
  const analysis::Dataflow dataflow(program);
  codegen::LaunchPlan plan;
  plan.entry = codegen::entry_symbol(program.name);
  plan.workspace_bytes = program.attrs.get(Attr::WorkspaceBytes);
  plan.threads = static_cast<int>(launched_threads(program));
  plan.shared_bytes = program.attrs.get(Attr::SharedBytes);
  plan.is_persistent = program.attrs.flag(Attr::Persistent);
  plan.ctas_per_tile_block = ctas_per_tile_block(program);
  plan.cluster = std::max(program.attrs.get<int>(Attr::Cluster) / plan.ctas_per_tile_block, 1);
  plan.blocks_per_cta = std::max(program.attrs.get<int>(Attr::BlocksPerCta), 1);
  ir::walk(program.body, [&](const Op& op) {
    plan.has_tile_counter |= op.code == Opcode::ClaimTile;
    plan.is_dependent_launch |= is_sync(op, Sync::WaitForPrerequisites);
    if (op.code == Opcode::HostMap) plan.tensor_maps.push_back(tensor_map_plan(dataflow, op));
  });
  return plan;
}

}  // namespace anytile::gpu
