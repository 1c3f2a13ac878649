#include "compiler/tuning_space.h"

#include <set>

#include "compiler/generate.h"
#include "support/support.h"

namespace anytile::codegen {

std::vector<Choices> choices_worth_trying(const ir::Function& function, const Target& target) {
  const GeneratedKernel usual = generate(function, target);
  const LaunchPlan& plan = usual.plan;
  // Rounding down leaves out a producer's warps.
  const int launched = plan.threads / target.lanes,
            warps = static_cast<int>(std::bit_floor<unsigned>(launched));
  std::vector<Choices> steps{{.warps = 2 * warps}, {.warps = warps / 2}};
  if (!plan.tensor_maps.empty()) {
    steps.insert(steps.end(), {{.cluster = 3 - plan.cluster * plan.ctas_per_tile_block}, {.stages = 3}});
  } else if (const int blocks = plan.ctas_per_tile_block; blocks > 1) {
    steps.insert(steps.end(),
                 {{.warps = warps, .cluster = 2 * blocks}, {.warps = warps, .cluster = blocks / 2}});
  } else if (target.has_async_copy) {
    steps.insert(steps.end(), {{.stages = 2}, {.stages = 3}, {.stages = 5}});
  }

  std::vector<Choices> worth{{}};
  std::set<std::string> sources{usual.source};
  for (const Choices& step : steps) {
    try {
      ir::Function pinned = function;
      pin(pinned, step);
      if (sources.insert(generate(std::move(pinned), target).source).second) worth.push_back(step);
    } catch (const Error&) {
      // The kernel cannot be made so.
    }
  }
  return worth;
}

}  // namespace anytile::codegen
