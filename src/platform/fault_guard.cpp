#include "platform/fault_guard.h"

#include <pthread.h>

#include <csetjmp>
#include <csignal>

#include "platform/errors.h"
#include "support/scope_exit.h"

namespace anytile::platform {
namespace {

/// The key of each thread's `sigjmp_buf`. A handler cannot use a thread_local, whose first use may allocate.
pthread_key_t way_out;
struct sigaction earlier_segv, earlier_bus;

void on_signal(int number, siginfo_t* info, void* /*context*/) {
  if (void* jump = pthread_getspecific(way_out)) siglongjmp(*static_cast<sigjmp_buf*>(jump), number);
  sigaction(number, number == SIGSEGV ? &earlier_segv : &earlier_bus, nullptr);
  if (info->si_code <= 0) raise(number);  // Sent by `kill`. A real fault recurs on return.
}

bool install_handlers() {
  pthread_key_create(&way_out, nullptr);
  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // so that no mask needs restoring after the jump
  sigaction(SIGSEGV, &action, &earlier_segv);
  sigaction(SIGBUS, &action, &earlier_bus);
  return true;
}

}  // namespace

void run_guarded(const std::function<void()>& work) {
  [[maybe_unused]] static const bool is_installed = install_handlers();
  const ScopeExit leave([] { pthread_setspecific(way_out, nullptr); });
  sigjmp_buf jump;
  if (sigsetjmp(jump, 0) != 0) throw Fault("it touched memory that is not there, or is read-only");
  pthread_setspecific(way_out, &jump);
  work();
}

Unguarded::Unguarded() : way_out_(pthread_getspecific(way_out)) { pthread_setspecific(way_out, nullptr); }

Unguarded::~Unguarded() { pthread_setspecific(way_out, way_out_); }

}  // namespace anytile::platform
