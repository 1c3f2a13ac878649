// Timing by the host's clock, for the tuner, `anytile devices`, and `benchmark` in C++ and Python.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

namespace anytile::runtime {

using Clock = std::chrono::steady_clock;

/// Never zero, so that it can be a divisor.
double seconds_since(Clock::time_point start);

/// The seconds of `count` calls in a row. `synchronize` waits for the device, before them and after.
double time_calls(const std::function<void()>& work, int64_t count, const std::function<void()>& synchronize);

/// The median seconds of one call of each function. After a warm-up they are interleaved for `rounds` rounds
/// of about `seconds` each, so that all see the same clocks and temperature.
std::vector<double> benchmark(const std::vector<std::function<void()>>& functions, int rounds, double seconds,
                              const std::function<void()>& synchronize);

}  // namespace anytile::runtime
