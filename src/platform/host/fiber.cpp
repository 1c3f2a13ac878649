#include "platform/host/fiber.h"

#include <sys/mman.h>
#include <unistd.h>

#include "platform/errors.h"

namespace anytile::platform::host {
namespace {

/// Only the pages that are touched take memory.
constexpr size_t kStackBytes = 1 << 20;

/// makecontext can pass no pointer.
thread_local Fiber* resumed = nullptr;

}  // namespace

Fiber::Fiber(std::function<void()> body)
    : body_(std::move(body)),
      stack_(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)) {
  if (stack_ == MAP_FAILED) throw OutOfMemory("each block that waits needs a stack");
  mprotect(stack_, getpagesize(), PROT_NONE);
  getcontext(&own_);
  own_.uc_stack.ss_sp = stack_;
  own_.uc_stack.ss_size = kStackBytes;
  makecontext(&own_, enter, 0);
}

Fiber::~Fiber() { munmap(stack_, kStackBytes); }

void Fiber::resume() {
  resumed = this;
  swapcontext(&callers_, &own_);
}

void Fiber::enter() { resumed->body_(); }

}  // namespace anytile::platform::host
