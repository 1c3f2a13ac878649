#include "platform/host/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <condition_variable>
#include <mutex>
#include <thread>

namespace anytile::platform::host {
namespace {

/// Never destroyed: its threads sleep until the process ends.
class Pool {
 public:
  void run(int threads, const std::function<void(int)>& work) {
    const std::lock_guard one_caller(turn_);
    std::unique_lock lock(mutex_);
    for (; started_ < threads - 1; ++started_) std::thread([this] { serve(); }).detach();
    work_ = &work;
    unclaimed_ = unfinished_ = threads - 1;
    lock.unlock();
    has_work_.notify_all();
    work(0);
    // Rather than wait for a thread to wake, do its share here.
    for (lock.lock(); unclaimed_ > 0;) run_one(lock);
    is_done_.wait(lock, [this] { return unfinished_ == 0; });
  }

 private:
  void run_one(std::unique_lock<std::mutex>& lock) {
    const int index = unclaimed_--;
    lock.unlock();
    (*work_)(index);
    lock.lock();
    if (--unfinished_ == 0) is_done_.notify_one();
  }

  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex_);; run_one(lock))
      has_work_.wait(lock, [this] { return unclaimed_ > 0; });
  }

  std::mutex turn_, mutex_;
  std::condition_variable has_work_, is_done_;
  const std::function<void(int)>* work_ = nullptr;
  int started_ = 0, unclaimed_ = 0, unfinished_ = 0;
};

Pool& pool() {
  static Pool* current = [] {
    // A child has none of the threads, and may have copied a held lock.
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

}  // namespace

int available_threads() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0
             ? CPU_COUNT(&allowed)
             : static_cast<int>(std::thread::hardware_concurrency());
}

void run_on_threads(int threads, const std::function<void(int)>& work) {
  if (threads > 1) return pool().run(threads, work);
  work(0);
}

}  // namespace anytile::platform::host
