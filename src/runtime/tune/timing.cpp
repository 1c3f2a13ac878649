#include "runtime/tune/timing.h"

#include <algorithm>
#include <numeric>

#include "platform/opencl/opencl.h"
#include "runtime/tune/benchmark.h"
#include "support/interrupts.h"

namespace anytile::runtime {
namespace {

/// The most launches to time one by one in a round.
constexpr int64_t kMostSamples = 20;

/// Like a median it ignores outliers, but it resolves less than one tick of the clock.
double interquartile_mean(std::vector<double> samples) {
  std::ranges::sort(samples);
  const int64_t dropped = std::ssize(samples) / 4;
  return std::reduce(samples.begin() + dropped, samples.end() - dropped) /
         static_cast<double>(std::ssize(samples) - 2 * dropped);
}

class Timer {
 public:
  Timer(const CompiledKernel& kernel, const Launch& launch, Backend backend, const Snapshot* before_each)
      : kernel_(kernel), launch_(launch), backend_(backend), before_each_(before_each) {
    launch_.is_timed = true;
    if (launch.arrays.gpu) scope_.emplace(*launch.arrays.gpu, launch.stream, launch.context);
  }

  double run(const Round& round) const {
    if (scope_ && place_of(backend_, 0).gpu && (round.flushes_l2 || before_each_))
      return between_events(round);
    const Batch first = back_to_back(1);
    const auto count = static_cast<int64_t>(round.seconds / first.waited);
    if (count < 2) return first.each;
    if (!before_each_) return back_to_back(count).each;
    std::vector<double> samples{first.each};
    while (std::ssize(samples) < std::min(count, kMostSamples)) samples.push_back(back_to_back(1).each);
    return interquartile_mean(std::move(samples));
  }

 private:
  struct Batch {
    double each;    ///< The seconds of one launch.
    double waited;  ///< The seconds of the whole batch, with OpenCL's copies.
  };

  void restore() const {
    if (before_each_) before_each_->restore();
  }
  /// Launches on arrays of the host are done when they return.
  void wait() const {
    if (scope_) scope_->synchronize();
  }

  /// By the host's clock. On a GPU, queueing each launch overlaps the one before.
  Batch back_to_back(int64_t count) const {
    check_for_interrupts();
    restore();
    const double before = platform::opencl::kernel_seconds();
    const double waited = time_calls([&] { kernel_.launch(launch_); }, count, [&] { wait(); });
    const double all = backend_ == Backend::OpenCl ? platform::opencl::kernel_seconds() - before : waited;
    return {std::max(all, 1e-9) / static_cast<double>(count), waited};
  }

  /// On the GPU's own clock. A copy that evicts L2 comes first, and keeps the GPU busy while the host queues
  /// the launch, so that the cost of launching stays outside the events.
  double between_events(const Round& round) const {
    const platform::GpuApi& api = scope_->api();
    const int64_t bytes = api.cache_bytes(scope_->state());
    const platform::StreamBuffer filler(*scope_, 2 * bytes);
    std::vector<double> samples;
    const Clock::time_point start = Clock::now();
    do {
      check_for_interrupts();
      restore();
      scope_->enqueue_copy({{filler.address(), 0, true}, {filler.address() + bytes, 0, true}, bytes, 1});
      if (!round.flushes_l2) {
        kernel_.launch(launch_);
        restore();
      }
      const std::shared_ptr<void> before = api.record_event(scope_->state());
      kernel_.launch(launch_);
      const std::shared_ptr<void> after = api.record_event(scope_->state());
      api.wait_on_host(after.get());
      samples.push_back(api.milliseconds_between(before.get(), after.get()) / 1e3);
    } while (std::ssize(samples) < kMostSamples && seconds_since(start) < round.seconds);
    return interquartile_mean(std::move(samples));
  }

  const CompiledKernel& kernel_;
  Launch launch_;
  Backend backend_;
  const Snapshot* before_each_;
  std::optional<platform::StreamScope> scope_;
};

}  // namespace

bool reads_what_it_writes(const ir::Function& function) {
  const analysis::MemoryEffects effects(function);
  bool reads = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    reads |= op.is_atomic() || (op.family() == ir::Family::Read && !effects.is_read_only(op));
  });
  return reads;
}

double time_round(const CompiledKernel& kernel, const Launch& launch, const Destination& destination,
                  const Snapshot* before_each, const Round& round) {
  return Timer(kernel, launch, destination.backend, before_each).run(round);
}

double time_round(const CompiledKernel& kernel, const Launch& launch, const Destination& destination,
                  const Round& round) {
  if (kernel.is_watched(launch)) {
    const Clock::time_point start = Clock::now();
    kernel.launch(launch);
    return seconds_since(start);
  }
  Snapshot snapshot(launch.arrays, launch.stream);
  const bool restores = reads_what_it_writes(kernel.function());
  if (restores) snapshot.keep_what_is_written(kernel.effects(), launch.signature, launch.arguments);
  kernel.load(launch.stream);
  return time_round(kernel, launch, destination, restores ? &snapshot : nullptr, round);
}

}  // namespace anytile::runtime
