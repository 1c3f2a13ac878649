// The time of a launch on a GPU that need not be there.
//
// Each resource has a time, for which the launch would keep it busy. Resources overlap, so the launch takes a
// little longer than the largest of those.
#pragma once

#include <functional>

#include "codegen/generated_kernel.h"
#include "estimate/demand.h"
#include "estimate/traffic.h"

namespace anytile::estimate {

/// What only the platform's compiler knows.
struct Residency {
  int64_t ctas;  ///< On a multiprocessor.
  int64_t spilled_bytes = 0;

  /// From threads and shared memory alone.
  static Residency guess(const codegen::Target& target, const codegen::LaunchPlan& plan);
};

class Estimate {
 public:
  struct Launch {
    const codegen::LaunchPlan& plan;
    int64_t tile_blocks;
    const Work& work;
    Traffic traffic;
    Residency residency;
  };
  using Filter = std::function<bool(const Demand&)>;

  Estimate(const codegen::GpuKernelStages& kernel, const codegen::Target& target, const Launch& launch);

  const GpuModel& gpu() const { return gpu_; }
  const std::vector<Demand>& demands() const { return demands_; }
  int64_t ctas() const { return ctas_; }
  int64_t resident_ctas() const { return resident_ * gpu_.multiprocessors; }

  double seconds() const { return seconds_without(nullptr); }
  double seconds_without(const Filter& is_left_out) const { return total_of(times(is_left_out, spread_)); }
  /// If the same work filled every multiprocessor.
  double seconds_on_a_full_gpu() const { return total_of(times(nullptr, {1, 1})); }
  /// Of a launch that only moves its bytes and multiplies its matrices.
  double seconds_on_the_roofline() const;

  /// For how long each resource is busy, the busiest first.
  std::vector<std::pair<Resource, double>> busy_seconds() const;
  /// What every launch takes besides.
  static double overhead();

 private:
  using Times = std::array<double, kResourceCount>;
  /// By how much the busiest multiprocessor, and the busiest place for a CTA on one, has more than its even
  /// share.
  struct Spread {
    double of_multiprocessors, of_places;
  };

  Times times(const Filter& is_left_out, Spread spread) const;
  static double total_of(const Times& times);

  const GpuModel& gpu_;
  std::vector<Demand> demands_;
  int64_t ctas_, resident_;
  Spread spread_;
};

}  // namespace anytile::estimate
