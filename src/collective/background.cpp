#include "collective/background.h"

#include <unistd.h>

#include <cstdlib>
#include <thread>

namespace anytile::collective {

using namespace std::chrono_literals;

std::future<void> run_in_background(std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  done.wait_for(2s);
  return done;
}

void finish_before_successful_exit(std::future<void> work) {
  struct Pending {
    std::future<void> work;
    pid_t owner = getpid();  ///< A forked child does not have the thread.
  };
  if (work.wait_for(0s) == std::future_status::ready) return;
  on_exit(
      [](int status, void* argument) {
        const auto* pending = static_cast<Pending*>(argument);
        if (status == 0 && getpid() == pending->owner) pending->work.wait();
      },
      new Pending{std::move(work)});
}

}  // namespace anytile::collective
