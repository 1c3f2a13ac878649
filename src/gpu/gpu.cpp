#include "gpu/gpu.h"

#include "analysis/memory_effects.h"
#include "gpu/emit/emit.h"
#include "gpu/ir/verifier.h"
#include "gpu/pipeline.h"
#include "gpu/thread/launch_plan.h"
#include "gpu/transform/scheduling_passes.h"
#include "ir/text.h"
#include "support/interrupts.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

/// Names each operation after its first result, so that what becomes of it can be traced back.
void mark_origins(ir::Function& kernel) {
  ir::walk(kernel.body, [](Op& op) {
    if (!op.results.empty() && op.family() != ir::Family::Control)
      op.attrs.set(Attr::Origin, op.result().id + 1);
  });
}

void note_unfollowed_choices(const ir::Function& given, const ir::Function& program,
                             const codegen::LaunchPlan& plan, PassContext& context) {
  const Choices& choices = context.choices;
  if (choices.cluster > 1 && analysis::may_wait_for_other_blocks(given))
    context.notes.push_back(
        {{},
         "the pinned `cluster` is not followed",
         {"the blocks may wait for each other, so all must run at once", "leave it out"}});
  else if (choices.cluster > plan.cluster * plan.ctas_per_tile_block)
    context.notes.push_back(
        {{},
         "the pinned `cluster` is not followed",
         {"neighbouring blocks share no TMA load, and no tile can be spread over that many CTAs",
          "leave it out"}});
  if (choices.stages > 0 && !transform::has_op(program.body, Opcode::Pipeline))
    context.notes.push_back(
        {{}, "the pinned `stages` is not followed", {"nothing is loaded ahead", "leave it out"}});
}

void verify_after(const Pass& pass, const ir::Function& kernel) {
  try {
    verify(kernel, pass.level);
  } catch (const Error& error) {
    throw std::logic_error(fmt::format("after the pass {}, {}", pass.name, error.what()));
  }
}

}  // namespace

codegen::GeneratedKernel generate(const ir::Function& given, const Target& target, const LaunchSetup& setup,
                                  const transform::Dump& dump, codegen::Inspector* inspector) {
  PassContext context{target, target.dialect != Dialect::OpenCl ? codegen::pinned_choices(given) : Choices{},
                      setup};
  // Each CTA has its own workspace, so a tile block that allocates there stays in one.
  context.choices.cluster = setup.allocates() ? 1 : std::min(context.choices.cluster, target.max_cluster);
  ir::Function kernel = given, traced, scheduled;
  for (const Pass& pass : passes()) {
    check_for_interrupts();
    if (inspector && pass.run == select_mmas) {
      mark_origins(kernel);
      traced = kernel;
    }
    if (inspector && pass.level == ir::Level::Thread && scheduled.name.empty()) scheduled = kernel;
    pass.run(kernel, context);
    if (!dump) continue;
    dump(pass.name, ir::print(kernel));
    verify_after(pass, kernel);
  }
  codegen::LaunchPlan plan = launch_plan_of(kernel, target);
  if (!target.is_standalone) note_unfollowed_choices(given, kernel, plan, context);
  if (inspector)
    inspector->on_gpu_kernel(
        {std::move(traced), std::move(scheduled), kernel, context.followed_hints, context.minor_notes});
  std::string source = emit(kernel, target, plan.entry);
  return {std::move(source), std::move(plan), std::move(context.notes)};
}

}  // namespace anytile::gpu
