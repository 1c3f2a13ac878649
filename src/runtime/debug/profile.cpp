#include "runtime/debug/profile.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "anytile/error.h"
#include "platform/cuda/driver.h"
#include "platform/gpu/stream.h"
#include "platform/opencl/opencl.h"
#include "runtime/tune/benchmark.h"

namespace anytile::runtime {
namespace {

/// Events are read in batches, once this many launches are pending.
constexpr size_t kBatch = 256;

struct Profile {
  /// A launch on a GPU, between two events.
  struct Span {
    ProfileRecord* record;
    const platform::GpuApi* api;
    std::shared_ptr<void> start, end;
  };

  /// Counts the time of those that have ended, or with `waits` of all.
  void collect(bool waits) {
    std::erase_if(spans, [&](const Span& span) {
      try {
        if (waits) span.api->wait_on_host(span.end.get());
        if (!span.api->is_done(span.end.get())) return false;
        span.record->seconds += span.api->milliseconds_between(span.start.get(), span.end.get()) / 1e3;
      } catch (const Error&) {
        ++span.record->untimed;  // The program hears of the fault from its own calls.
      }
      return true;
    });
    next_collection = 2 * spans.size() + kBatch;
  }

  std::atomic<bool> is_on = false;
  std::mutex mutex;
  std::deque<ProfileRecord> records;
  std::vector<Span> spans;
  size_t next_collection = kBatch;
};

Profile& profile() {
  static Profile& only = *new Profile;  // Never destroyed, since the driver may be unloaded first.
  return only;
}

thread_local std::pair<std::string, double> front_end;

class TimedExecutable final : public Executable {
 public:
  TimedExecutable(std::unique_ptr<Executable> inner, Backend backend, int gpu, ProfileRecord& record)
      : inner_(std::move(inner)), backend_(backend), gpu_(place_of(backend, gpu).gpu), record_(record) {}

  void load(void* stream) const override { inner_->load(stream); }
  bool reaches(Place place) const override { return inner_->reaches(place); }
  std::unique_ptr<LaunchMemory> allocate(const Launch& launch, uint64_t bytes) const override {
    return inner_->allocate(launch, bytes);
  }

  void run(const Launch& launch, const LaunchMemory* memory) const override {
    if (gpu_) return run_between_events(launch, memory);
    const double before = platform::opencl::kernel_seconds();
    const Clock::time_point start = Clock::now();
    inner_->run(launch, memory);
    const double seconds =
        backend_ == Backend::OpenCl ? platform::opencl::kernel_seconds() - before : seconds_since(start);
    const std::lock_guard lock(profile().mutex);
    ++record_.launches;
    record_.seconds += seconds;
  }

 private:
  void run_between_events(const Launch& launch, const LaunchMemory* memory) const {
    const platform::StreamScope scope(*gpu_, launch.stream, launch.context);
    const bool is_captured = scope.is_capturing();
    const Clock::time_point before = Clock::now();
    const bool loads = !is_loaded_.exchange(true);
    if (loads) inner_->load(launch.stream);  // so that loading is not timed
    const double loading = loads ? seconds_since(before) : 0;

    Profile::Span span{
        &record_, &scope.api(), is_captured ? nullptr : scope.api().record_event(scope.state()), {}};
    inner_->run(launch, memory);
    if (!is_captured) span.end = scope.api().record_event(scope.state());

    const std::lock_guard lock(profile().mutex);
    ++record_.launches;
    record_.compile_seconds += loading;
    if (is_captured) return void(++record_.untimed);
    profile().spans.push_back(std::move(span));
    if (profile().spans.size() < profile().next_collection) return;
    std::optional<platform::cuda::BesideCaptures> harmless;
    if (gpu_->vendor == platform::Vendor::Nvidia) harmless.emplace();
    profile().collect(false);
  }

  std::unique_ptr<Executable> inner_;
  Backend backend_;
  std::optional<platform::Gpu> gpu_;
  ProfileRecord& record_;
  mutable std::atomic<bool> is_loaded_ = false;
};

std::string first_place(const ir::Function& function) {
  for (const ir::Op& op : function.body.ops)
    if (!op.location.empty()) return ir::to_string({op.location.back()});
  return "";
}

}  // namespace

void start_profiling() { profile().is_on = true; }

void note_front_end(std::string reason, double seconds) { front_end = {std::move(reason), seconds}; }

std::vector<ProfileRecord> profile_records() {
  const std::lock_guard lock(profile().mutex);
  profile().collect(true);
  return {profile().records.begin(), profile().records.end()};
}

std::unique_ptr<Executable> profiled(const ir::Function& function, Backend backend, int gpu,
                                     const std::function<std::unique_ptr<Executable>()>& make) {
  if (!profile().is_on) return make();
  auto [reason, seconds] = std::exchange(front_end, {});
  const Clock::time_point start = Clock::now();
  std::unique_ptr<Executable> inner = make();
  ProfileRecord record{function.name, first_place(function), device_of(backend, gpu).name(),
                       std::move(reason), seconds + seconds_since(start)};
  const std::lock_guard lock(profile().mutex);
  return std::make_unique<TimedExecutable>(std::move(inner), backend, gpu,
                                           profile().records.emplace_back(std::move(record)));
}

}  // namespace anytile::runtime
