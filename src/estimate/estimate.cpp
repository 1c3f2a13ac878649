#include "estimate/estimate.h"

#include <cmath>

namespace anytile::estimate {
namespace {

constexpr double kLaunchSeconds = 4e-6, kSecondsToStartACta = 0.6e-9;
/// One multiprocessor can take this many times its even share of what L2 gives.
constexpr double kL2Headroom = 1.5;
/// The total is this norm of the resources' times.
constexpr double kOverlap = 4;

double imbalance(int64_t ctas, int64_t places, double longest) {
  if (ctas == 0) return 1;
  return std::max(static_cast<double>(ceil_div(ctas, places)), longest) * static_cast<double>(places) /
         static_cast<double>(ctas);
}

}  // namespace

Residency Residency::guess(const codegen::Target& target, const codegen::LaunchPlan& plan) {
  constexpr int64_t kLikelyThreads = 1024;
  return {std::max<int64_t>(1, std::min(kLikelyThreads / (plan.threads * plan.blocks_per_cta),
                                        target.shared_bytes / std::max<int64_t>(plan.shared_bytes, 1)))};
}

Estimate::Estimate(const codegen::GpuKernelStages& kernel, const codegen::Target& target,
                   const Launch& launch)
    : gpu_(gpu_model(target)),
      demands_(demands_of(kernel, target, launch.work, launch.traffic, launch.residency.spilled_bytes)),
      ctas_(launch.tile_blocks * launch.plan.ctas_per_tile_block),
      resident_(std::max<int64_t>(launch.residency.ctas, 1) * launch.plan.blocks_per_cta),
      spread_{imbalance(ctas_, gpu_.multiprocessors, launch.work.longest_block),
              imbalance(ctas_, resident_ctas(), launch.work.longest_block)} {
  const double cycles_a_second = gpu_.clock * gpu_.multiprocessors;
  if (!launch.plan.is_persistent)
    demands_.push_back({Resource::Starts, static_cast<double>(ctas_) / launch.plan.blocks_per_cta *
                                              kSecondsToStartACta * cycles_a_second});
}

Estimate::Times Estimate::times(const Filter& is_left_out, Spread spread) const {
  const auto factor_of = [&](Resource resource) {
    switch (resource) {
      case Resource::Memory:
      case Resource::Starts: return 1.0;
      case Resource::L2: return std::max(1.0, spread.of_multiprocessors / kL2Headroom);
      case Resource::Latency:
      case Resource::Pipelines: return spread.of_places / static_cast<double>(resident_);
      default: return spread.of_multiprocessors;
    }
  };
  Times times{};
  for (const Demand& demand : demands_)
    if (!is_left_out || !is_left_out(demand))
      times[static_cast<size_t>(demand.resource)] +=
          demand.cycles * factor_of(demand.resource) / gpu_.multiprocessors / gpu_.clock;
  return times;
}

double Estimate::total_of(const Times& times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, kOverlap);
  return kLaunchSeconds + std::pow(sum, 1 / kOverlap);
}

double Estimate::overhead() { return kLaunchSeconds; }

double Estimate::seconds_on_the_roofline() const {
  const auto is_needless = [](const Demand& demand) {
    return demand.waste != codegen::Waste::None ||
           (demand.resource != Resource::Memory && demand.resource != Resource::TensorCores);
  };
  return total_of(times(is_needless, {1, 1}));
}

std::vector<std::pair<Resource, double>> Estimate::busy_seconds() const {
  std::vector<std::pair<Resource, double>> busy;
  for (const double time : times(nullptr, spread_))
    busy.emplace_back(static_cast<Resource>(busy.size()), time);
  std::ranges::stable_sort(busy, std::greater(), &std::pair<Resource, double>::second);
  return busy;
}

}  // namespace anytile::estimate
