#pragma once

#include <functional>

namespace anytile::platform::host {

/// How many processors this process may run on.
int available_threads();

/// Calls `work(0)` on this thread and `work(1)` to `work(threads - 1)` on a pool, and waits for all.
/// `work` must not throw. Callers take turns, and a forked child gets a pool of its own.
void run_on_threads(int threads, const std::function<void(int)>& work);

}  // namespace anytile::platform::host
