#include "platform/hip/runtime.h"

#include "platform/errors.h"
#include "platform/gpu/faults.h"
#include "platform/gpu/retired.h"
#include "platform/hip/hip.h"
#include "platform/hip/rocm.h"
#include "support/support.h"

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
  api.hipGetLastError();  // Clears it, or PyTorch would blame its own next launch.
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
  static LibraryWatch library(kLibrary);
  if (!library.is_loaded()) return false;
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

bool is_capturing(const StreamState& state) {
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  check(runtime().hipStreamIsCapturing(static_cast<hipStream_t>(state.stream), &status), "query the stream");
  return status != hipStreamCaptureStatusNone;
}

LoadedFunction load_function(const StreamState& state, const Image& image, const std::string& name) {
  if (!is_capturing(state)) release_retired();
  const auto bytes =
      std::make_shared<std::string>(image.bytes);  // A module refers to them, and makes no copy.
  hipModule_t module = nullptr;
  check(runtime().hipModuleLoadData(&module, bytes->c_str()), fmt::format("load kernel '{}'", name));
  const std::shared_ptr<void> unloader(module, [bytes, device = state.device](hipModule_t owned) {
    const Runtime& api = entry_points();
    int before = 0;
    api.hipGetDevice(&before);
    api.hipSetDevice(device);
    if (api.hipDeviceSynchronize() == hipSuccess) api.hipModuleUnload(owned);
    api.hipSetDevice(before);
  });
  // Waiting for the device would spoil a capture, and a kernel may be dropped during one.
  std::shared_ptr<void> owner(module, [unloader](void* /*module*/) { retire(unloader); });
  hipFunction_t function = nullptr;
  check(runtime().hipModuleGetFunction(&function, module, image.symbol.c_str()),
        fmt::format("find kernel '{}', whose symbol is mangled unless it is extern \"C\"", name));
  return {function, std::move(owner)};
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
