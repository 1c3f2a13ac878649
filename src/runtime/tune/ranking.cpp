#include "runtime/tune/ranking.h"

#include <cmath>

#include "codegen/choices.h"
#include "compiler/generate.h"
#include "compiler/tuning_space.h"
#include "runtime/tune/estimates.h"

namespace anytile::runtime {
namespace {

struct StageKeeper final : codegen::Inspector {
  void on_gpu_kernel(codegen::GpuKernelStages kernel) override { stages = std::move(kernel); }
  codegen::GpuKernelStages stages;
};

double estimated_seconds(const Candidate& launch, const codegen::Target& target, const Choices& choices,
                         void* stream) {
  ir::Function function = launch.function;
  codegen::pin(function, choices);
  StageKeeper keeper;
  const codegen::GeneratedKernel generated = codegen::generate(std::move(function), target, {}, &keeper);
  const estimate::Work work = count_work(launch, keeper.stages.tiles, generated.plan, stream);
  return estimate_launch(launch, keeper.stages, generated.plan, target, work, resources_of(generated, target))
      .seconds();
}

}  // namespace

std::vector<Trial> rank(std::span<const Candidate* const> candidates, const codegen::Target& target,
                        std::span<const Choices> choices, void* stream) {
  if (candidates.empty()) fail("there is nothing to tune; give at least one configuration");
  estimate::gpu_model(target);
  std::vector<Trial> trials;
  for (size_t number = 0; number < candidates.size(); ++number) {
    const Candidate& candidate = *candidates[number];
    for (const Choices& pinned : choices.empty() ? codegen::choices_worth_trying(candidate.function, target)
                                                 : std::vector(choices.begin(), choices.end())) {
      Trial& trial = trials.emplace_back(Trial{number, pinned, INFINITY});
      try {
        trial.seconds = estimated_seconds(candidate, target, pinned, stream);
      } catch (const Error& error) {
        trial.error = error.what();
      }
    }
  }
  std::ranges::stable_sort(trials, {}, &Trial::seconds);
  if (!trials[0].error.empty())
    fail("no configuration could be compiled; the first failed because {}", trials[0].error);
  return trials;
}

}  // namespace anytile::runtime
