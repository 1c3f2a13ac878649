#include "codegen/gpu/gpu.h"

#include "codegen/gpu/barriers.h"
#include "codegen/gpu/memory_allocation.h"
#include "codegen/gpu/printer.h"
#include "codegen/gpu/thread_lowering.h"
#include "ir/text.h"

namespace anytile::codegen::gpu {
namespace {

WgmmaProducts choose_wgmma(const ir::Function& function, const Target& target, Notes& notes) {
  WgmmaProducts products;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!is_product(op)) return;
    const std::string reason = target.has_wgmma ? why_not_wgmma(function, op) : "wgmma is not available";
    if (reason.empty())
      products.insert(op.result());
    else
      notes.push_back(fmt::format("{}: the product does not use tensor cores, because {}",
                                  to_string(op.location), reason));
  });
  return products;
}

/// Nothing, if the buffers of wgmma and TMA do not fit in shared memory.
std::optional<ThreadProgram> lower(const KernelAnalysis& kernel, const Target& target, Notes& notes,
                                   const passes::Dump& dump) {
  Schedule schedule;
  schedule.wgmma = choose_wgmma(kernel.function, target, notes);
  schedule.threads = choose_threads(kernel, target, schedule.wgmma);
  const LayoutAssignment layouts = assign_layouts(kernel, schedule.threads, schedule.wgmma);
  if (target.has_tma) schedule.pipeline = plan_pipeline(kernel, target, schedule.wgmma, layouts, notes);

  ThreadProgram program;
  program.threads = schedule.threads;
  ThreadLowering(kernel, target, schedule, layouts, ThreadLowering::Role::Compute, program).run();
  if (!schedule.pipeline.loads.empty()) {
    const KernelAnalysis producer(schedule.pipeline.producer);
    if (dump) dump("producer", ir::print(producer.function));
    ThreadLowering(producer, target, schedule, assign_layouts(producer, schedule.threads, {}),
                   ThreadLowering::Role::Producer, program)
        .run();
  }
  if (!allocate_memory(program, target)) return std::nullopt;
  place_barriers(program);
  return program;
}

}  // namespace

GeneratedKernel generate(const ir::Function& function, const Target& target, const passes::Dump& dump) {
  const KernelAnalysis kernel(function);
  GeneratedKernel generated;
  Notes setbacks;
  Target usable = target;
  std::optional<ThreadProgram> program;
  // Any valid kernel runs: without wgmma, every buffer may go to the workspace.
  while (!(program = lower(kernel, usable, generated.notes, dump))) {
    setbacks.push_back(fmt::format("{}: {} is not used, because its tiles do not fit in shared memory",
                                   function.name, usable.has_tma ? "TMA" : "wgmma"));
    (usable.has_tma ? usable.has_tma : usable.has_wgmma) = false;
    generated.notes = setbacks;
  }
  if (program->workspace_bytes > 0)
    generated.notes.push_back(fmt::format(
        "{}: some tiles are kept in global memory, because they do not fit on the chip", function.name));

  LaunchPlan& plan = generated.plan;
  plan.entry = entry_symbol(function.name);
  plan.workspace_bytes = program->workspace_bytes;
  plan.threads = launched_threads(*program);
  plan.shared_bytes = program->shared_bytes;
  plan.resident = program->is_resident();
  plan.tensor_maps = program->tensor_maps;
  generated.source =
      (target.dialect == Dialect::Cuda ? print_cuda : print_opencl)(function, target, *program, plan.entry);
  return generated;
}

}  // namespace anytile::codegen::gpu
