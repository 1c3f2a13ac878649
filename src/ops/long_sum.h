// Sums over many trips of a loop.
//
// One accumulator loses more of each term as it grows, so its error grows with the number of terms. Here the
// trips are cut into short runs, and the sum of each run is added to a second accumulator with Kahan's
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

/// The same, for a loop of MMAs into an accumulator of so many elements.
///
/// The code generator of `cpu` makes runs of such a loop by itself. On a GPU, a second accumulator takes
/// registers and each run restarts the pipeline, so only small tiles of f32 with a very long K have runs.
/// Large tiles are chosen for large outputs, which NVIDIA's libraries also sum in one accumulator.
inline bool mma_needs_runs(const Hardware& hardware, DType operands, int64_t trips, int elements) {
  constexpr int kMostElements = 64 * 64, kLeastTrips = 256;
  if (hardware.kind == Hardware::Kind::Cpu || !needs_runs(operands, trips)) return false;
  if (!hardware.is_gpu() || hardware.is_emulated) return true;
  return operands == DType::Float32 && elements <= kMostElements && trips > kLeastTrips;
}

/// Calls `step` for each number from `first` up to `end`, and with `has_runs`, `end_run` after each run.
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

/// Without `has_runs` it is a plain accumulator, which takes half the registers.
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

  /// The next run starts from what this addition rounds away.
  void end_run() {
    const auto sum = *earlier_ + run_;
    const auto lost = run_ - (sum - *earlier_);
    run_ = where(sum - sum == 0, lost, 0);  // Of an infinite sum, it would be NaN.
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
