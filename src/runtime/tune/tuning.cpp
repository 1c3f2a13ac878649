#include "runtime/tune/tuning.h"

#include <atomic>
#include <cmath>
#include <future>
#include <list>
#include <thread>

#include "compiler/tuning_space.h"
#include "ir/text.h"
#include "platform/gpu/stream.h"
#include "platform/host/thread_pool.h"
#include "runtime/cache/digest.h"
#include "runtime/launch/failures.h"
#include "runtime/launch/native_target.h"
#include "runtime/tune/timing.h"
#include "runtime/tune/tuning_store.h"
#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

constexpr int kRounds = 5;
/// Long enough for a GPU to meet its power limit.
constexpr double kSecondsInARound = 0.03;
/// A trial this much slower than another in its first round is not timed again.
constexpr double kHopeless = 1.5;

/// All that a configuration's time may depend on. Source locations and array addresses are left out.
std::string identity_of(const Candidate& candidate) {
  ir::Function function = candidate.function;
  ir::walk(function.body, [](ir::Op& op) { op.location.clear(); });
  std::vector<uint64_t> words = candidate.words;
  for (const ir::ArrayParameter& array : candidate.signature.arrays) words[array.pointer] = 0;
  return fmt::format("{}\n{}\n{}\n{}", ir::print(function), fmt::join(candidate.grid, " "),
                     fmt::join(words, " "), candidate.arrays.gpu.has_value());
}

/// The number of SMs is added only for a stream that is confined to part of a GPU.
std::string identity_of(const Destination& destination) {
  std::string device = describe(destination.backend, destination.gpu);
  if (destination.backend == Backend::OpenCl) device += ", without copies";  // Older results include them.
  if (const std::optional<platform::Gpu> gpu = place_of(destination.backend, destination.gpu).gpu)
    if (const platform::StreamScope scope(*gpu, destination.stream); scope.is_confined())
      device += fmt::format(", {} multiprocessors", scope.multiprocessors());
  return device;
}

class Tuning {
 public:
  Tuning(std::span<const Candidate* const> candidates, const Destination& destination,
         const Progress& progress, const std::filesystem::path& cache_directory)
      : candidates_(candidates),
        destination_(destination),
        progress_(progress),
        device_(identity_of(destination)),
        store_(cache_directory),
        snapshot_(candidates[0]->arrays, destination.stream) {
    for (const Candidate* candidate : candidates)
      snapshot_.keep_what_is_written(analysis::MemoryEffects(candidate->function), candidate->signature,
                                     candidate->words);
  }

  std::vector<Trial> run(std::span<const Choices> choices) {
    for (size_t number = 0; number < candidates_.size(); ++number) add_trials(number, choices);
    try {
      compile_all();
      time_all();
    } catch (...) {
      snapshot_.restore();
      throw;
    }
    snapshot_.restore();

    entries_.sort([](const Entry& a, const Entry& b) { return a.trial.seconds < b.trial.seconds; });
    Entry& best = entries_.front();
    if (!best.trial.error.empty())
      fail("no configuration could run; the first failed because {}", best.trial.error);
    if (!best.compiled) compile(best);
    best.compiled->launch(launch_of(best));
    std::vector<Trial> trials;
    for (const Entry& entry : entries_) trials.push_back(entry.trial);
    return trials;
  }

 private:
  struct Entry {
    Trial trial;
    std::string key;
    bool restores;  ///< Each launch needs the arrays as they were.
    std::unique_ptr<CompiledKernel> compiled = {};
    std::vector<double> samples = {};
  };

  const Candidate& candidate_of(const Entry& entry) const { return *candidates_[entry.trial.configuration]; }

  void add_trials(size_t number, std::span<const Choices> given) {
    const Candidate& candidate = *candidates_[number];
    std::vector<Choices> choices(given.begin(), given.end());
    if (!place_of(destination_.backend, destination_.gpu).gpu)
      choices.assign(1, {});
    else if (choices.empty())
      choices = codegen::choices_worth_trying(
          candidate.function,
          native_target(destination_.backend, destination_.gpu, Options::from_environment()).target);
    const std::string identity = identity_of(candidate);
    const bool restores = reads_what_it_writes(candidate.function);
    for (const Choices& pinned : choices) {
      Entry& entry = entries_.emplace_back(
          Entry{{number, pinned, INFINITY},
                digest(fmt::format("{}\n{}\n{} {} {}\n{}", name_of(destination_.backend), device_,
                                   pinned.warps, pinned.stages, pinned.cluster, identity)),
                restores});
      const std::optional<double> stored = store_.find(entry.key);
      if (stored)
        std::tie(entry.trial.seconds, entry.trial.was_stored) = std::pair(*stored, true);
      else
        untimed_.push_back(&entry);
    }
  }

  void compile(Entry& entry) const {
    entry.compiled = compile_kernel(candidate_of(entry).function, destination_, entry.trial.choices);
  }

  void compile_all() {
    std::vector<std::packaged_task<void()>> tasks;
    tasks.reserve(untimed_.size());
    for (Entry* entry : untimed_) tasks.emplace_back([this, entry] { compile(*entry); });
    std::vector<std::future<void>> results;
    results.reserve(tasks.size());
    for (std::packaged_task<void()>& task : tasks) results.push_back(task.get_future());
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> workers;
    while (workers.size() < std::min<size_t>(tasks.size(), platform::host::available_threads()))
      workers.emplace_back([&](const std::stop_token& stop) {
        const StopScope scope(stop);
        for (size_t i = next++; i < tasks.size() && !stop.stop_requested(); i = next++) tasks[i]();
      });
    for (size_t i = 0; i < results.size(); ++i) {
      show("compiling", i, results.size());
      wait_interruptibly(results[i]);
      try {
        results[i].get();
        untimed_[i]->compiled->load(destination_.stream);  // A pinned cluster may not fit there.
      } catch (const Error& error) {
        untimed_[i]->compiled.reset();
        untimed_[i]->trial.error = error.what();
      }
    }
    std::erase_if(untimed_, [](const Entry* entry) { return !entry->compiled; });
    if (!tasks.empty() && untimed_.empty()) progress_("\n");
  }

  Launch launch_of(const Entry& entry) const {
    const Candidate& candidate = candidate_of(entry);
    return {candidate.grid,      candidate.signature,  candidate.words, candidate.arrays,
            destination_.stream, destination_.context, nullptr,         /*is_timed=*/true};
  }

  double time_one_round(const Entry& entry) const {
    const auto time_for = [&](double seconds) {
      return time_round(*entry.compiled, launch_of(entry), destination_,
                        entry.restores ? &snapshot_ : nullptr, {seconds});
    };
    if (entry.samples.empty()) time_for(0);  // warms the code up
    return time_for(kSecondsInARound);
  }

  /// The trials are interleaved, so that all see the same clocks and temperature.
  void time_all() {
    double best = INFINITY;
    for (size_t step = 0, steps = kRounds * untimed_.size(); step < steps; ++step) {
      Entry& entry = *untimed_[step % untimed_.size()];
      if (entry.samples.empty() || entry.samples[0] < kHopeless * best)
        best = std::min(best, entry.samples.emplace_back(time_one_round(entry)));
      show("timing", step + 1, steps);
    }
    for (Entry* entry : untimed_) {
      std::ranges::sort(entry->samples);
      entry->trial.seconds = entry->samples[entry->samples.size() / 2];
      const Choices& choices = entry->trial.choices;
      const Candidate& candidate = candidate_of(*entry);
      store_.keep(entry->key, entry->trial.seconds,
                  fmt::format("{:?} on {:?}, grid {}, warps {}, stages {}, cluster {}",
                              candidate.function.name, device_, fmt::join(candidate.grid, "x"), choices.warps,
                              choices.stages, choices.cluster));
    }
    if (!untimed_.empty()) progress_("\n");
  }

  void show(std::string_view phase, size_t done, size_t total) const {
    constexpr size_t kWidth = 24;
    progress_(fmt::format("\rTuning {:?} [{:<{}}] {:9} {:3}%", candidates_[0]->function.name,
                          std::string(kWidth * done / total, '#'), kWidth, phase, 100 * done / total));
  }

  std::span<const Candidate* const> candidates_;
  const Destination& destination_;
  const Progress& progress_;
  std::string device_;
  TuningStore store_;
  Snapshot snapshot_;
  std::list<Entry> entries_;
  std::vector<Entry*> untimed_;
};

}  // namespace

std::vector<Trial> tune(std::span<const Candidate* const> candidates, const Destination& destination,
                        std::span<const Choices> choices, const Progress& progress) {
  if (candidates.empty()) fail("there is nothing to tune; give at least one configuration");
  for (const Candidate* candidate : candidates)
    if (candidate->arrays != candidates[0]->arrays)
      fail("one configuration's arrays are on {}, and another's on {}; move all to one device",
           to_string(candidates[0]->arrays), to_string(candidate->arrays));
  try {
    return Tuning(candidates, destination, progress, Options::from_environment().cache_directory)
        .run(choices);
  } catch (...) {
    rethrow_with_name(candidates[0]->function.name);
  }
}

double time_launch(const Candidate& candidate, const Destination& destination, const Choices& choices) try {
  const std::array only{&candidate};
  return Tuning(only, destination, [](std::string_view) {}, {}).run({&choices, 1})[0].seconds;
} catch (...) {
  rethrow_with_name(candidate.function.name);
}

}  // namespace anytile::runtime
