#include "platform/host/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>

#include "support/float_mode.h"
#include "support/interrupts.h"
#include "support/scope_exit.h"

namespace anytile::platform::host {
namespace {

/// Waking a thread takes tens of microseconds, so one stays awake for a launch that follows at once. Any
/// longer would take processors from other libraries' pools.
constexpr std::chrono::microseconds kStayAwake{100};

cpu_set_t allowed_processors() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);  // It stays empty on a machine with more than it can hold.
  sched_getaffinity(0, sizeof allowed, &allowed);
  return allowed;
}

/// A thread of the pool. It and the caller alternate in changing `state_`, and race only when an offer is
/// withdrawn.
class Worker {
 public:
  explicit Worker(int number) : number_(number) {
    // Signals are for the program's own threads.
    sigset_t all, old;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    const ScopeExit restore([&] { pthread_sigmask(SIG_SETMASK, &old, nullptr); });
    thread_ = std::thread([this] { serve(); });
    pthread_setname_np(thread_.native_handle(), "anytile");
  }

  void offer(const std::function<void(int)>& work, const cpu_set_t& processors) {
    if (!CPU_EQUAL(&processors, &processors_))
      pthread_setaffinity_np(thread_.native_handle(), sizeof processors, &(processors_ = processors));
    work_ = &work;
    enter(State::Offered);
  }

  void withdraw_or_await(const std::function<void()>& meanwhile) {
    if (change(State::Offered, State::Idle)) return;
    while (!await(State::Idle, kBetweenInterruptChecks)) meanwhile();
  }

 private:
  enum class State : uint8_t { Idle, Offered, Busy };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  void enter(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    { const std::lock_guard until_asleep(mutex_); }
    changed_.notify_all();
  }

  /// Returns whether the state came in time.
  bool await(State state, std::chrono::milliseconds timeout) {
    const auto start = std::chrono::steady_clock::now();
    while (std::chrono::steady_clock::now() - start < kStayAwake)
      if (state_ == state) return true;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    const bool came = changed_.wait_for(lock, timeout, [&] { return state_ == state; });
    --sleepers_;
    return came;
  }

  [[noreturn]] void serve() {
    const DefaultFloatMode mode;
    for (;;) {
      if (!await(State::Offered, std::chrono::hours(1)) || !change(State::Offered, State::Busy)) continue;
      (*work_)(number_);
      enter(State::Idle);
    }
  }

  alignas(64) std::atomic<State> state_ = State::Idle;
  std::atomic<int> sleepers_ = 0;
  int number_;
  const std::function<void(int)>* work_ = nullptr;
  cpu_set_t processors_{};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
};

/// Never destroyed: its threads sleep until the process ends.
struct Pool {
  std::timed_mutex turn;
  std::deque<Worker> workers;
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
  const cpu_set_t allowed = allowed_processors();
  return CPU_COUNT(&allowed) > 0 ? CPU_COUNT(&allowed)
                                 : static_cast<int>(std::thread::hardware_concurrency());
}

void run_on_threads(int threads, const std::function<void(int)>& work,
                    const std::function<void()>& meanwhile) {
  if (threads <= 1) return work(0);
  auto& [turn, workers] = pool();
  const auto one_caller = lock_interruptibly(turn);
  while (std::ssize(workers) < threads - 1) workers.emplace_back(static_cast<int>(workers.size()) + 1);
  const cpu_set_t processors = allowed_processors();
  for (int i = 0; i < threads - 1; ++i) workers[i].offer(work, processors);
  work(0);
  for (int i = 0; i < threads - 1; ++i) workers[i].withdraw_or_await(meanwhile);
}

}  // namespace anytile::platform::host
