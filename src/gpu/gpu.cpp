#include "gpu/gpu.h"

#include "codegen/inspector.h"
#include "gpu/emit/printer.h"
#include "gpu/thread/barriers.h"
#include "gpu/thread/memory_allocation.h"
#include "gpu/thread/thread_lowering.h"
#include "gpu/transform/copy_rings.h"
#include "gpu/transform/product_forms.h"
#include "gpu/transform/thread_shape.h"
#include "ir/text.h"

namespace anytile::codegen::gpu {
namespace {

/// Each block of a cluster that acts as one gets a copy of all that is written to shared memory.
constexpr int64_t kMaxCopiedBytes = 16 << 10;
/// 128 x 256 in f32, which is half of an SM's registers.
constexpr int64_t kMaxAccumulatorBytes = 128 << 10;

void choose_instructions(const ir::Function& function, const Target& target, Schedule& schedule,
                         Notes& notes) {
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!is_product(op)) return;
    const std::optional<Obstacle> obstacle = why_not_wgmma(function, op);
    if (target.has_wgmma && !obstacle) {
      schedule.wgmma.insert(op.result());
      return;
    }
    const auto found =
        instruction_for(function, op, target.matrix_unit, function.type(op.operands[0]).scalar(),
                        function.type(op.result()).scalar());
    if (const auto* other = std::get_if<Obstacle>(&found))
      return notes.push_back({op.location, "the product does not use tensor cores", *other});
    schedule.warp_products.emplace(op.result(), WarpProduct{std::get<MatrixInstruction>(found)});
    if (target.has_wgmma) notes.push_back({op.location, "the product uses mma.sync, not wgmma", *obstacle});
  });
}

/// Takes the first thing away from `target` that needs its tiles in shared memory, and says which.
std::string_view give_up_a_feature(Target& target) {
  if (std::exchange(target.has_tma, false)) return "TMA and clusters are not used";
  if (std::exchange(target.has_async_copy, false)) return "cp.async is not used";
  if (std::exchange(target.has_wgmma, false)) return "wgmma is not used";
  target.matrix_unit = MatrixUnit::None;
  return "tensor cores are not used";
}

/// Nothing, if it does not fit on the chip in a way that the target's features need.
std::optional<ThreadProgram> lower(const ir::Function& function, const Target& target, const Choices& choices,
                                   const CostModel& costs, Notes& notes, const transform::Dump& dump,
                                   Inspector* inspector) {
  const KernelAnalysis kernel(function);
  Schedule schedule;
  choose_instructions(function, target, schedule, notes);
  schedule.threads = choose_threads(function, target, choices, costs, schedule);
  schedule.pipeline = plan_pipeline(kernel, target, schedule.threads, schedule.wgmma, notes);
  if (target.matrix_unit != MatrixUnit::None && !target.has_wgmma)
    plan_copy_rings(kernel, target, schedule.threads, schedule.pipeline, notes);
  lay_out_warp_products(kernel, schedule.threads, schedule.pipeline, schedule.warp_products);
  const bool has_producer = !schedule.pipeline.loads.empty();
  const LayoutAssignment layouts = assign_layouts(kernel, schedule);
  if (has_producer) {
    schedule.blocks = schedule_blocks(kernel, schedule.threads, choices, schedule.pipeline);
    schedule.stores = plan_tensor_stores(kernel, target, schedule.wgmma, layouts.tiles, notes);
  }

  ThreadProgram program;
  program.threads = schedule.threads;
  program.blocks = schedule.blocks;
  program.takes_turns = !schedule.pipeline.turns.empty();
  ThreadLowering(kernel, target, schedule, layouts, ThreadLowering::Role::Compute, program).run();
  if (has_producer) {
    const KernelAnalysis producer(schedule.pipeline.producer);
    if (dump) dump("producer", ir::print(producer.function));
    ThreadLowering(producer, target, schedule, assign_layouts(producer, schedule),
                   ThreadLowering::Role::Producer, program)
        .run();
  }
  if (!allocate_memory(program, target, choices, costs)) return std::nullopt;
  if (program.threads.blocks > 1 && (program.shared_bytes > kMaxCopiedBytes || program.workspace_bytes > 0))
    return std::nullopt;
  place_barriers(program);
  if (inspector) inspector->on_gpu_kernel(kernel, schedule, layouts, program);
  return program;
}

}  // namespace

GeneratedKernel generate(const ir::Function& given, const Target& target, const transform::Dump& dump,
                         Inspector* inspector) {
  const Choices choices = target.dialect != Dialect::OpenCl ? pinned_choices(given) : Choices{};
  ir::Function function = given;
  transform::split_large_tiles(function, kMaxAccumulatorBytes, dump);
  if (target.matrix_unit != MatrixUnit::None) choose_product_forms(function, target);
  const CostModel costs(KernelAnalysis(function), target);
  if (target.has_wgmma) {
    rotate_loops(function, warps_for_wgmma(costs, choices));
    if (dump) dump("product-forms", ir::print(function));
  }
  GeneratedKernel generated;
  Notes setbacks;
  Target usable = target;
  std::optional<ThreadProgram> program;
  // Any valid kernel runs: without copy engines, clusters and tensor cores, every buffer may go to the
  // workspace.
  while (!(program = lower(function, usable, choices, costs, generated.notes, dump, inspector))) {
    if ((usable.has_tma || usable.has_async_copy) && (choices.stages > 0 || choices.cluster > 1))
      fail("kernel '{}' does not fit in shared memory with the `stages` and `cluster` that were pinned",
           function.name);
    setbacks.push_back({{},
                        std::string(give_up_a_feature(usable)),
                        {"its tiles do not fit in shared memory", "use smaller tiles"}});
    generated.notes = setbacks;
  }
  program->starts_early = target.has_tma;
  if (program->workspace_bytes > 0)
    generated.notes.push_back({{},
                               "some tiles are kept in global memory",
                               {"they do not fit on the chip", "use smaller tiles, and loop over them"}});

  if (choices.cluster > 1 && analysis::may_wait_for_other_blocks(function))
    generated.notes.push_back(
        {{},
         "the pinned `cluster` is not followed",
         {"the blocks may wait for each other, so all must be resident", "leave it out"}});
  else if ((choices.stages > 0 && !program->has_producer() && !program->has_copy_ring()) ||
           choices.cluster > program->blocks.cluster * program->threads.blocks)
    generated.notes.push_back({{},
                               "the pinned `stages` or `cluster` is not followed",
                               {"nothing is loaded ahead", "leave it out"}});

  LaunchPlan& plan = generated.plan;
  plan.entry = entry_symbol(function.name);
  plan.workspace_bytes = program->workspace_bytes;
  plan.threads = launched_threads(*program);
  plan.shared_bytes = program->shared_bytes;
  plan.resident = program->is_resident();
  plan.cluster = program->blocks.cluster;
  plan.blocks_per_tile_block = program->threads.blocks;
  plan.takes_counter = program->blocks.is_drawn;
  plan.starts_early = program->starts_early;
  plan.tensor_maps = program->tensor_maps;
  const auto print = target.dialect == Dialect::Cuda  ? print_cuda
                     : target.dialect == Dialect::Hip ? print_hip
                                                      : print_opencl;
  generated.source = print(function, target, *program, plan.entry);
  return generated;
}

}  // namespace anytile::codegen::gpu
