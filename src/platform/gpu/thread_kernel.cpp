#include "platform/gpu/thread_kernel.h"

#include "platform/gpu/kernel.h"
#include "support/support.h"

namespace anytile::platform {

const ThreadFunction& GpuThreadKernel::load(const StreamScope& scope) const {
  const uint64_t context = scope.api().context_id(scope.state());
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(context); found != loaded_.end()) return found->second;
  return loaded_[context] = scope.api().load(scope.state(), image_for_(scope.device()), name_);
}

void GpuThreadKernel::launch(const StreamScope& scope, const ThreadLaunch& launch) const {
  const ThreadFunction& loaded = load(scope);
  const auto& [grid, block, shared_bytes, arguments] = launch;
  if (loaded.parameter_bytes && arguments.size() != loaded.parameter_bytes->size())
    fail("kernel '{}' takes {} arguments, but was given {}", name_, loaded.parameter_bytes->size(),
         arguments.size());
  if (ir::block_count(block) > loaded.most_threads || shared_bytes > loaded.most_shared_bytes)
    fail("a block of kernel '{}' has at most {} threads and {} shared bytes, but was given {} and {}", name_,
         loaded.most_threads, loaded.most_shared_bytes, ir::block_count(block), shared_bytes);
  if (std::max(grid[1], grid[2]) > kMaxGridExtent)
    fail("a grid of kernel '{}' has at most {} blocks along y and z", name_, kMaxGridExtent);
  std::vector<const void*> parameters(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const uint64_t bytes = arguments[i].is_array ? sizeof(void*) : arguments[i].bytes;
    if (loaded.parameter_bytes && bytes != (*loaded.parameter_bytes)[i])
      fail("argument {} of kernel '{}' has {} bytes, but its parameter has {}", i + 1, name_, bytes,
           (*loaded.parameter_bytes)[i]);
    parameters[i] = arguments[i].is_array ? static_cast<const void*>(&arguments[i].data) : arguments[i].data;
  }
  if (ir::block_count(grid) == 0) return;
  note_launch(name_);
  scope.keep_for_graph(loaded.function.module);
  scope.api().launch(scope.state(), loaded.function.handle, launch, const_cast<void**>(parameters.data()));
}

}  // namespace anytile::platform
