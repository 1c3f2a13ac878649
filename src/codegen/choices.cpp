#include "codegen/choices.h"

#include <set>

#include "compiler/generate.h"
#include "support/support.h"

namespace anytile::codegen {
namespace {

constexpr int kMaxWarps = 32;

}  // namespace

void pin(ir::Function& function, const Choices& choices) {
  if (choices == Choices{}) return;
  ir::Hints hints{{kPinnedTarget, "warps", choices.warps},
                  {kPinnedTarget, "stages", choices.stages},
                  {kPinnedTarget, "cluster", choices.cluster}};
  for (const auto& [attr, value] : function.attrs)
    if (const auto* others = std::get_if<ir::Hints>(&value))
      hints.insert(hints.end(), others->begin(), others->end());
  function.attrs.set(ir::Attr::Hints, std::move(hints));
  pinned_choices(function);
}

Choices pinned_choices(const ir::Function& function) {
  const auto power_of_two = [&](std::string_view name, int most) {
    const int64_t number = function.attrs.hint(kPinnedTarget, name).value_or(0);
    if (number != 0 && (!is_power_of_two(number) || number > most))
      fail("`{}` is {}; it must be a power of two up to {}", name, number, most);
    return static_cast<int>(number);
  };
  const int64_t stages = function.attrs.hint(kPinnedTarget, "stages").value_or(0);
  if (stages != 0 && (stages < 2 || stages > kMaxStages))
    fail("`stages` is {}; it must be from 2 to {}", stages, kMaxStages);
  return {power_of_two("warps", kMaxWarps), static_cast<int>(stages), power_of_two("cluster", kMaxCluster)};
}

std::vector<Choices> choices_worth_trying(const ir::Function& function, const Target& target) {
  const GeneratedKernel usual = generate(function, target);
  const LaunchPlan& plan = usual.plan;
  // Rounding down leaves out a producer's warps.
  const int launched = plan.threads / target.lanes,
            warps = static_cast<int>(std::bit_floor<unsigned>(launched));
  std::vector<Choices> steps{{.warps = 2 * warps}, {.warps = warps / 2}};
  if (!plan.tensor_maps.empty()) {
    steps.insert(steps.end(), {{.cluster = 3 - plan.cluster}, {.stages = 3}});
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
