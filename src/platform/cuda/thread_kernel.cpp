#include "platform/cuda/thread_kernel.h"

#include "ir/support.h"
#include "platform/cuda/driver.h"
#include "platform/cuda/faults.h"

namespace anytile::platform::cuda {
namespace {

constexpr int64_t kMaxGridExtent = 65535;

int attribute_of(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, attribute, function), "query the kernel");
  return value;
}

}  // namespace

const ThreadKernel::Loaded& ThreadKernel::load(int device) const {
  unsigned long long context = 0;
  check(driver().cuCtxGetId(nullptr, &context), "find the CUDA context");
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(context); found != loaded_.end()) return found->second;

  const Image image = image_for_(device);
  CUfunction function = load_function(image.bytes, image.symbol, name_);
  Loaded loaded{function,
                {},
                attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                static_cast<int>(properties_of(device).shared_bytes) -
                    attribute_of(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)};
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    loaded.most_shared_bytes),
        "reserve shared memory");
  if (const auto describe = driver().cuFuncGetParamInfo) {
    std::vector<size_t>& sizes = loaded.parameter_bytes.emplace();
    for (size_t offset = 0, bytes = 0; describe(function, sizes.size(), &offset, &bytes) == CUDA_SUCCESS;)
      sizes.push_back(bytes);
  }
  return loaded_[context] = std::move(loaded);
}

void ThreadKernel::launch(const StreamScope& scope, const ThreadLaunch& launch) const {
  const Loaded& loaded = load(scope.device());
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
    parameters[i] = arguments[i].is_array ? &arguments[i].data : arguments[i].data;
  }
  if (ir::block_count(grid) == 0) return;
  note_launch(name_);
  check(driver().cuLaunchKernel(static_cast<CUfunction>(loaded.function), grid[0], grid[1], grid[2], block[0],
                                block[1], block[2], shared_bytes, static_cast<CUstream>(scope.stream()),
                                const_cast<void**>(parameters.data()), nullptr),
        "launch the kernel");
}

}  // namespace anytile::platform::cuda
