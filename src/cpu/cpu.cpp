#include "cpu/cpu.h"

#include "cpu/helpers.h"
#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

/// Before vectorising, gcc would copy what follows a select into both of its arms, and turn short loops into
/// calls. In some versions the pragma resets other flags, so those that matter are repeated.
constexpr const char* kSettings = R"(#ifndef __clang__
#pragma GCC optimize("no-thread-jumps", "no-tree-pre", "no-tree-loop-distribute-patterns", "vect-cost-model=dynamic")
#pragma GCC optimize("tree-vectorize", "fp-contract=off", "no-strict-aliasing", "no-math-errno", "no-trapping-math")
#endif
)";

}  // namespace

GeneratedKernel generate(const ir::Function& function, const Target& target, Inspector* inspector) {
  if (inspector) inspector->on_cpu_kernel(function);
  const analysis::Dataflow dataflow(function);
  LoopLowering lowering(dataflow, target, inspector);
  GeneratedKernel kernel;
  kernel.plan.entry = entry_symbol(function.name);
  const std::string code = lowering.lower_kernel(kernel.plan.entry);
  kernel.plan.workspace_bytes = lowering.workspace_bytes();
  kernel.plan.is_persistent = !analysis::may_wait_for_other_blocks(function);
  std::vector<Helper> helpers = lowering.helpers();
  for (const std::vector<Helper>& more :
       {maths_helpers(), vector_helpers(target), tile_helpers(), Polls::helpers()})
    helpers.insert(helpers.end(), more.begin(), more.end());
  kernel.source = kSettings + prelude(Dialect::C, code, helpers) + code;
  return kernel;
}

}  // namespace anytile::codegen::cpu
