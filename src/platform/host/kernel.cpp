#include <atomic>

#include "ir/support.h"
#include "platform/files.h"
#include "platform/host/host.h"
#include "platform/host/thread_pool.h"

namespace anytile::platform::host {
namespace {

/// Enough to even out uneven blocks, and few enough that each thread streams through memory.
constexpr int64_t kSharesPerThread = 16;

struct alignas(64) CacheLine {
  std::array<char, 64> bytes;
};

SharedLibrary load(std::string_view shared_object) {
  // The loader takes a path that it has seen for the library that it loaded from there.
  static std::atomic<uint64_t> loaded = 0;
  const TemporaryDirectory directory;
  const std::string path = directory / fmt::format("kernel{}.so", loaded++);
  write_file(path, shared_object);
  return {
      {&path, 1}, "cannot load a compiled kernel", "Set TMPDIR to a directory that allows running programs"};
}

}  // namespace

Kernel::Kernel(std::string_view shared_object, const codegen::LaunchPlan& plan)
    : library_(load(shared_object)), entry_(library_.function<Entry>(plan.entry.c_str())), plan_(plan) {}

void Kernel::launch(const ir::Grid& users_grid, ir::Arguments arguments, int threads) const {
  const ir::Grid grid = plan_.grid_for(users_grid);
  const int64_t blocks = ir::block_count(grid);
  threads = static_cast<int>(std::min<int64_t>(threads, blocks));
  const int64_t lines = ceil_div(plan_.workspace_bytes, sizeof(CacheLine)),
                share = ceil_div(blocks, threads * kSharesPerThread);
  thread_local std::vector<CacheLine> workspaces;
  if (std::ssize(workspaces) < lines * threads) workspaces.resize(lines * threads);

  CacheLine* const memory = workspaces.data();
  std::atomic<int64_t> next = 0;
  const auto work = [&](int thread) {
    for (int64_t first = 0; (first = next.fetch_add(share, std::memory_order_relaxed)) < blocks;)
      entry_(arguments.data(), grid.data(), first, std::min(first + share, blocks),
             reinterpret_cast<char*>(memory + thread * lines));
  };
  run_on_threads(threads, std::cref(work));
}

}  // namespace anytile::platform::host
