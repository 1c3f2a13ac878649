#include "platform/hip/runtime.h"

#include <link.h>

#include <cstring>
#include <list>
#include <mutex>

#include "ir/support.h"
#include "platform/errors.h"
#include "platform/gpu/faults.h"
#include "platform/hip/hip.h"
#include "platform/hip/rocm.h"

namespace anytile::platform::hip {
namespace {

constexpr const char* kLibrary = "libamdhip64";
constexpr std::array kFaults{hipErrorIllegalAddress, hipErrorLaunchTimeOut, hipErrorAssert,
                             hipErrorLaunchFailure};

/// Loaded, but perhaps with no GPU.
const Runtime& entry_points() {
  static const Runtime* const api =
      new Runtime{{candidates_for(kLibrary), "the hip backend found no HIP runtime",
                   "For an AMD GPU, install ROCm 6 or later and set ROCM_PATH if it is not in /opt/rocm, or "
                   "import ROCm's PyTorch first"}};
  return *api;
}

std::string describe(hipError_t result) {
  const Runtime& api = entry_points();
  api.hipGetLastError();  // Or PyTorch would take it for a failure of its own next launch.
  return fmt::format("{}: {}", api.hipGetErrorName(result), api.hipGetErrorString(result));
}

int device_attribute(hipDeviceAttribute_t attribute, int device) {
  int value = 0;
  check(runtime().hipDeviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

}  // namespace

const Runtime& runtime() {
  static const Runtime& api = []() -> const Runtime& {
    int count = 0;
    if (const hipError_t result = entry_points().hipGetDeviceCount(&count);
        result != hipSuccess || count == 0)
      fail(
          "the hip backend found no usable GPU ({}). Load the amdgpu driver, and give this user /dev/kfd and "
          "/dev/dri (the group `render`; in a container, pass both in), or use backend=\"cpu\"",
          result == hipSuccess ? "none is visible" : describe(result));
    return entry_points();
  }();
  return api;
}

bool is_in_use() try {
  // Asking the loader by name would search the disk at each call, on machines that have no such library.
  const auto is_runtime = [](dl_phdr_info* loaded, size_t /*bytes*/, void* /*data*/) -> int {
    return std::strstr(loaded->dlpi_name, kLibrary) != nullptr;
  };
  if (dl_iterate_phdr(is_runtime, nullptr) == 0) return false;
  runtime();
  return true;
} catch (const Error&) {
  return false;
}

void check(hipError_t result, std::string_view action) {
  if (result == hipSuccess) return;
  const std::string message = fmt::format("cannot {}: {}", action, describe(result));
  if (result == hipErrorOutOfMemory) throw OutOfMemory(message);
  if (contains(kFaults, result)) fail("{}. {}", message, advice_on_fault());
  throw Error(message);
}

Properties properties_of(int device) {
  hipDeviceProp_tR0600 all{};
  check(runtime().hipGetDevicePropertiesR0600(&all, device), fmt::format("open hip:{}", device));
  const std::string_view name = all.gcnArchName;  // such as "gfx90a:sramecc+:xnack-"
  Properties gpu{std::string(name.substr(0, name.find(':'))), 0,
                 device_attribute(hipDeviceAttributeMultiprocessorCount, device),
                 device_attribute(hipDeviceAttributeMaxSharedMemoryPerBlock, device)};
  check(runtime().hipRuntimeGetVersion(&gpu.runtime_version), "query the HIP runtime");
  return gpu;
}

hipFunction_t load_function(const Image& image, const std::string& name) {
  static std::mutex mutex;
  static auto& kept = *new std::list<std::string>;  // A module refers to its image, and does not copy it.
  const std::lock_guard lock(mutex);
  std::list<std::string> own{image.bytes};
  hipModule_t module = nullptr;
  check(runtime().hipModuleLoadData(&module, own.front().c_str()), fmt::format("load kernel '{}'", name));
  hipFunction_t function = nullptr;
  const hipError_t found = runtime().hipModuleGetFunction(&function, module, image.symbol.c_str());
  if (found != hipSuccess) runtime().hipModuleUnload(module);
  check(found, fmt::format("find kernel '{}', whose symbol is mangled unless it is extern \"C\"", name));
  kept.splice(kept.end(), own);
  return function;
}

void launch_function(hipFunction_t function, const ir::Grid& blocks, const ir::Grid& threads,
                     int64_t shared_bytes, void* stream, void** parameters) {
  if (blocks[0] * threads[0] > UINT32_MAX)
    fail(
        "an AMD GPU takes at most {} blocks of {} threads along x, and was given {}; use the grid's other "
        "axes too",
        UINT32_MAX / threads[0], threads[0], blocks[0]);
  check(runtime().hipModuleLaunchKernel(function, blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                                        threads[2], shared_bytes, static_cast<hipStream_t>(stream),
                                        parameters, nullptr),
        "launch the kernel");
}

}  // namespace anytile::platform::hip
