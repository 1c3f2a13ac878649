#include "platform/host/workspace.h"

#include <sys/mman.h>

#include "support/support.h"

namespace anytile::platform::host {

Workspace& Workspace::of_this_thread() {
  thread_local Workspace workspace;
  return workspace;
}

char* Workspace::for_new_launch(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes >= size_) {
    release();
    const int64_t size = round_up(bytes + 1, bytes >= kHugePage ? kHugePage : 4096);
    mapping_ =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping_ == MAP_FAILED) return nullptr;
    size_ = size;
    if (bytes >= kHugePage) madvise(mapping_, size_, MADV_HUGEPAGE);
  }
  auto* const start = static_cast<char*>(mapping_);
  *start = 0;
  return start;
}

void Workspace::release() {
  if (size_ > 0) munmap(mapping_, std::exchange(size_, 0));
}

}  // namespace anytile::platform::host
