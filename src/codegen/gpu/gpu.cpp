#include "codegen/gpu/gpu.h"

#include "codegen/gpu/barriers.h"
#include "codegen/gpu/memory_allocation.h"
#include "codegen/gpu/printer.h"
#include "codegen/gpu/product_forms.h"
#include "codegen/gpu/thread_lowering.h"
#include "codegen/gpu/thread_shape.h"
#include "codegen/inspector.h"
#include "ir/text.h"

namespace anytile::codegen::gpu {
namespace {

/// Each block of a cluster that acts as one gets a copy of all that is written to shared memory.
constexpr int64_t kMaxCopiedBytes = 16 << 10;

WgmmaProducts choose_wgmma(const ir::Function& function, const Target& target, Notes& notes) {
  WgmmaProducts products;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!is_product(op)) return;
    const std::optional<Obstacle> obstacle =
        target.has_wgmma ? why_not_wgmma(function, op) : Obstacle{"wgmma is not available", ""};
    if (obstacle)
      notes.push_back({op.location, "the product does not use tensor cores", *obstacle});
    else
      products.insert(op.result());
  });
  return products;
}

/// Nothing, if it does not fit on the chip in a way that the target's features need.
std::optional<ThreadProgram> lower(const ir::Function& function, const Target& target, const Choices& choices,
                                   const CostModel& costs, Notes& notes, const passes::Dump& dump,
                                   Inspector* inspector) {
  const KernelAnalysis kernel(function);
  Schedule schedule;
  schedule.wgmma = choose_wgmma(function, target, notes);
  schedule.threads = choose_threads(function, target, choices, costs, !schedule.wgmma.empty());
  schedule.pipeline = plan_pipeline(kernel, target, schedule.threads, schedule.wgmma, notes);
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

GeneratedKernel generate(const ir::Function& given, const Target& target, const passes::Dump& dump,
                         Inspector* inspector) {
  const Choices choices = target.dialect == Dialect::Cuda ? pinned_choices(given) : Choices{};
  ir::Function function = given;
  if (target.has_wgmma) choose_product_forms(function);
  const CostModel costs(KernelAnalysis(function), target);
  if (target.has_wgmma) {
    rotate_loops(function, warps_for_wgmma(costs, choices));
    if (dump) dump("product-forms", ir::print(function));
  }
  GeneratedKernel generated;
  Notes setbacks;
  Target usable = target;
  std::optional<ThreadProgram> program;
  // Any valid kernel runs: without TMA, clusters and wgmma, every buffer may go to the workspace.
  while (!(program = lower(function, usable, choices, costs, generated.notes, dump, inspector))) {
    if (usable.has_tma && (choices.stages > 0 || choices.cluster > 1))
      fail("kernel '{}' does not fit in shared memory with the `stages` and `cluster` that were pinned",
           function.name);
    setbacks.push_back({{},
                        usable.has_tma ? "TMA and clusters are not used" : "wgmma is not used",
                        {"its tiles do not fit in shared memory", "use smaller tiles"}});
    (usable.has_tma ? usable.has_tma : usable.has_wgmma) = false;
    generated.notes = setbacks;
  }
  program->starts_early = target.has_tma;
  if (program->workspace_bytes > 0)
    generated.notes.push_back({{},
                               "some tiles are kept in global memory",
                               {"they do not fit on the chip", "use smaller tiles, and loop over them"}});

  if ((choices.stages > 0 && !program->has_producer()) ||
      choices.cluster > program->blocks.cluster * program->threads.blocks)
    generated.notes.push_back({{},
                               "the pinned `stages` or `cluster` is not followed",
                               {"nothing is loaded by TMA", "leave it out"}});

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
  generated.source =
      (target.dialect == Dialect::Cuda ? print_cuda : print_opencl)(function, target, *program, plan.entry);
  return generated;
}

}  // namespace anytile::codegen::gpu
