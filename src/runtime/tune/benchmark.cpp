#include "runtime/tune/benchmark.h"

#include <algorithm>

#include "support/support.h"

namespace anytile::runtime {

double seconds_since(Clock::time_point start) {
  return std::max(std::chrono::duration<double>(Clock::now() - start).count(), 1e-9);
}

double time_calls(const std::function<void()>& work, int64_t count,
                  const std::function<void()>& synchronize) {
  synchronize();
  const Clock::time_point start = Clock::now();
  for (int64_t i = 0; i < count; ++i) work();
  synchronize();
  return seconds_since(start);
}

std::vector<double> benchmark(const std::vector<std::function<void()>>& functions, int rounds, double seconds,
                              const std::function<void()>& synchronize) {
  if (rounds < 1 || !(seconds >= 0))
    fail("a benchmark needs at least 1 round of 0 seconds or more, and was given {} of {}", rounds, seconds);
  const auto time_one = [&](const std::function<void()>& function, int64_t count) {
    return time_calls(function, count, synchronize) / static_cast<double>(count);
  };
  std::vector<int64_t> calls;
  for (const std::function<void()>& function : functions) {
    time_one(function, 1);
    calls.push_back(static_cast<int64_t>(std::min(seconds / time_one(function, 2), 1e18)) + 1);
  }
  std::vector<std::vector<double>> samples(functions.size());
  for (int round = 0; round < rounds; ++round)
    for (size_t i = 0; i < functions.size(); ++i) samples[i].push_back(time_one(functions[i], calls[i]));
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back((times[(rounds - 1) / 2] + times[rounds / 2]) / 2);
  }
  return medians;
}

}  // namespace anytile::runtime
