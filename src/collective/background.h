// Work that may wait long for other ranks, and so must not hold up the thread that starts it.
#pragma once

#include <functional>
#include <future>

namespace anytile::collective {

/// Runs `work` on a new thread, and waits two seconds at most, which is enough unless it is blocked.
std::future<void> run_in_background(std::function<void()> work);

/// A process that fails exits at once instead, so that its launcher ends the job.
void finish_before_successful_exit(std::future<void> work);

}  // namespace anytile::collective
