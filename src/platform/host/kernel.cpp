#include <atomic>

#include "platform/fault_guard.h"
#include "platform/files.h"
#include "platform/host/blocks.h"
#include "platform/host/host.h"
#include "support/support.h"

namespace anytile::platform::host {
namespace {

SharedLibrary load(std::string_view shared_object) {
  // Each library needs a new path: for one that it has seen, dlopen returns the old library.
  static std::atomic<uint64_t> loaded = 0;
  const TemporaryDirectory directory;
  const std::string path = directory / fmt::format("kernel{}.so", loaded++);
  write_file(path, shared_object);
  return {
      {&path, 1}, "cannot load a compiled kernel", "Set TMPDIR to a directory that allows running programs"};
}

int32_t poll(void* poller, int32_t reason) {
  const Unguarded host_code;
  return static_cast<Poller*>(poller)->poll(static_cast<codegen::PollReason>(reason));
}

}  // namespace

Kernel::Kernel(std::string_view shared_object, const codegen::LaunchPlan& plan)
    : library_(load(shared_object)),
      entry_(library_.function<codegen::CpuEntry>(plan.entry.c_str())),
      plan_(plan) {}

void Kernel::launch(const ir::Grid& users_grid, ir::Arguments arguments, int threads) const {
  const ir::Grid grid = plan_.grid_for(users_grid);
  const auto run = [&](int64_t first, int64_t end, char* workspace, Poller& poller) {
    const auto call = [&] { entry_(arguments.data(), grid.data(), first, end, workspace, poll, &poller); };
    run_guarded(std::cref(call));
  };
  run_blocks({ir::block_count(grid), !plan_.is_persistent, plan_.workspace_bytes, std::cref(run)}, threads,
             seconds_for_a_block_);
}

}  // namespace anytile::platform::host
