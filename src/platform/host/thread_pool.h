#pragma once

#include <functional>

namespace anytile::platform::host {

/// How many processors the calling thread may run on.
int available_threads();

/// Calls `work(0)` on this thread, and meanwhile offers `work(1)` to `work(threads - 1)` to a pool whose
/// threads run where this one may. An offer that is not taken by the time `work(0)` ends is withdrawn. While
/// it waits for the others, this thread calls `meanwhile` ten times a second. Neither function may throw.
/// Callers take turns, and a forked child gets a pool of its own.
void run_on_threads(int threads, const std::function<void(int)>& work,
                    const std::function<void()>& meanwhile);

}  // namespace anytile::platform::host
