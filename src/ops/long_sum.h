// Accurate sums over many iterations of a loop.
//
// One accumulator loses more of each term as it grows, so its error grows with the number of terms. Here the
// iterations are cut into short runs, and the sum of each run is added to a second accumulator with Kahan's
// compensation. The error is then that of one run.
#pragma once

#include "ops/hardware.h"
#include "ops/typeless.h"

namespace anytile::ops {

constexpr int kTripsInRun = 16;

/// Whether runs would make a result of this type more accurate. Rounding to 16 bits hides the difference.
inline bool needs_runs(DType result, int64_t trips) {
  return is_float(result) && bytes_of(result) >= 4 && trips > int64_t{2} * kTripsInRun;
}

/// As `needs_runs`, for a kernel whose accumulators take many of its registers. On a GPU, second accumulators
/// lower the occupancy, so only a very long sum of f32 gets them.
inline bool affords_runs(const Hardware& hardware, DType result, int64_t trips) {
  constexpr int kLeastTripsOnGpu = 256;
  if (!hardware.is_gpu() || hardware.is_emulated) return needs_runs(result, trips);
  return result == DType::Float32 && trips > kLeastTripsOnGpu;
}

/// As `affords_runs`, for a loop of MMAs into an accumulator of `elements`. The `cpu` backend cuts such a
/// loop into runs by itself, and a GPU has no registers for a second large accumulator.
inline bool mma_needs_runs(const Hardware& hardware, DType operands, int64_t trips, int elements) {
  const bool has_room = !hardware.is_gpu() || hardware.is_emulated || elements <= 64 * 64;
  return hardware.kind != Hardware::Kind::Cpu && has_room && affords_runs(hardware, operands, trips);
}

/// Calls `step` for each number from `first` up to `end`. With `has_runs`, also calls `end_run` after each
/// run.
inline void loop_in_runs(const Int& first, const Int& end, bool has_runs,
                         const std::function<void(const Int&)>& step, const std::function<void()>& end_run) {
  if (!has_runs) {
    for (const Int& trip : range(first, end)) step(trip);
    return;
  }
  for (const Int& start : range(first, end, kTripsInRun)) {
    for (const Int& trip : range(start, minimum(start + kTripsInRun, end))) step(trip);
    end_run();
  }
}

/// Without `has_runs` this is a plain accumulator, which takes half the registers.
template <typename T>
class LongSum {
 public:
  LongSum(Tiling shape, bool has_runs) : run_(filled<T>(shape, 0)) {
    if (has_runs) earlier_.emplace(filled<T>(shape, 0));
  }

  void add(const Tile<T, 2>& terms) { run_ += terms; }
  void add_mma(const Stored& x, const Stored& y) { run_ = mma(x, y, run_); }
  void scale(const Tile<T, 2>& factor) {
    run_ *= factor;
    if (earlier_) *earlier_ *= factor;
  }

  /// Adds the run to the total. The next run starts from the rounding error of that addition.
  void end_run() {
    const auto sum = *earlier_ + run_;
    const auto lost = run_ - (sum - *earlier_);
    // NOLINTNEXTLINE(misc-redundant-expression): it tests for a finite number
    run_ = where(sum - sum == 0, lost, 0);  // The error of an infinite sum would be NaN.
    *earlier_ = sum;
  }

  /// Calls `step` for each number from `first` up to `end`, and ends the runs.
  void loop(const Int& first, const Int& end, const std::function<void(const Int&)>& step) {
    loop_in_runs(first, end, earlier_.has_value(), step, [&] { end_run(); });
  }

  Tile<T, 2> total() const { return earlier_ ? *earlier_ + run_ : run_; }

 private:
  Tile<T, 2> run_;
  std::optional<Tile<T, 2>> earlier_;
};

}  // namespace anytile::ops
