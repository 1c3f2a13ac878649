#include "platform/cuda/driver.h"

#include <unistd.h>

#include "platform/cuda/gpu.h"
#include "platform/errors.h"
#include "platform/gpu/faults.h"
#include "platform/gpu/retired.h"
#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

constexpr const char* kDriverLibrary = "libcuda.so.1";
constexpr std::string_view kCure =
    "Install NVIDIA's driver, 525 or later (in a container, pass the GPU in), or use backend=\"cpu\"";
constexpr std::array kFaults{
    CUDA_ERROR_ILLEGAL_ADDRESS,       CUDA_ERROR_LAUNCH_TIMEOUT,      CUDA_ERROR_ASSERT,
    CUDA_ERROR_HARDWARE_STACK_ERROR,  CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
    CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,          CUDA_ERROR_LAUNCH_FAILED};

/// Loaded, but perhaps not initialised.
const Driver& entry_points() {
  static const std::string name = kDriverLibrary;
  static const Driver* const api = new Driver{{{&name, 1}, "the cuda backend found no NVIDIA driver", kCure}};
  return *api;
}

std::string describe(CUresult result) {
  const char *name = "unknown error", *text = "";
  entry_points().cuGetErrorName(result, &name);
  entry_points().cuGetErrorString(result, &text);
  return fmt::format("{}: {}", name ? name : "unknown error", text ? text : "");
}

}  // namespace

const Driver& driver() {
  static const Driver& api = []() -> const Driver& {
    if (const CUresult result = entry_points().cuInit(0))
      fail("the cuda backend found no usable GPU ({}). {}", describe(result), kCure);
    return entry_points();
  }();
  return api;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const std::string message = fmt::format("cannot {}: {}", action, describe(result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  if (contains(kFaults, result)) fail("{}. {}", message, advice_on_fault());
  throw Error(message);
}

int device_attribute(CUdevice_attribute attribute, int device) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

std::shared_ptr<void> own_in_context(void* resource, void (*release)(void*)) {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "find the CUDA context");
  return {resource, [release, context, id = current_context_id()](void* owned) {
            const Driver& api = entry_points();
            unsigned long long current = 0;
            if (api.cuCtxGetId(context, &current) != CUDA_SUCCESS || current != id ||
                api.cuCtxPushCurrent(context) != CUDA_SUCCESS)
              return;  // The context has gone, and its resources with it.
            const BesideCaptures harmless;
            release(owned);
            CUcontext left = nullptr;
            api.cuCtxPopCurrent(&left);
          }};
}

LoadedFunction load_function(const std::string& image, const std::string& symbol, const std::string& name) {
  release_retired();
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult loaded =
      driver().cuModuleLoadDataEx(&module, image.c_str(), options.size(), options.data(), values.data());
  check(loaded, fmt::format("load kernel '{}'{}", name, log[0] ? fmt::format(" ({})", log.data()) : ""));
  // Unloading waits for the launches in flight.
  const std::shared_ptr<void> owner = own_in_context(module, [](void* owned) {
    if (may_unload_modules()) driver().cuModuleUnload(static_cast<CUmodule>(owned));
  });
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module, symbol.c_str()),
        fmt::format("find kernel '{}', whose symbol is mangled unless it is extern \"C\"", name));
  return {function, owner};
}

bool is_in_use() {
  static LibraryWatch library("libcuda.so");
  CUcontext context = nullptr;
  return library.is_loaded() && installed_driver_version() > 0 &&
         entry_points().cuCtxGetCurrent(&context) == CUDA_SUCCESS;
}

int device_of_address(uint64_t address) {
  int device = 0;
  check(driver().cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address),
        "find the GPU of an address");
  return device;
}

bool has_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool is_hidden = visible && (*visible == '\0' || *visible == '-');
  return !is_hidden &&
         (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0);  // the second under WSL
}

int installed_driver_version() try {
  int version = 0;
  entry_points().cuDriverGetVersion(&version);
  return version;
} catch (const Error&) {
  return 0;
}

int device_count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

std::string device_name(int device) {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "query the GPU");
  return name.data();
}

Properties properties_of(int device) {
  Properties gpu{10 * device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) +
                     device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
                 0, device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device)};
  check(driver().cuDriverGetVersion(&gpu.driver_version), "query the driver");
  return gpu;
}

int current_device() {
  // compute-sanitizer reports every call that fails, so none is made without a context.
  CUcontext context = nullptr;
  CUdevice device = 0;
  driver().cuCtxGetCurrent(&context);
  return context && driver().cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
}

uint64_t current_context_id() {
  unsigned long long id = 0;
  check(driver().cuCtxGetId(nullptr, &id), "find the CUDA context");
  return id;
}

ContextScope::ContextScope(CUcontext context) {
  check(api_.cuCtxPushCurrent(context), "enter the CUDA context");
}

ContextScope::~ContextScope() {
  CUcontext left = nullptr;
  api_.cuCtxPopCurrent(&left);
}

}  // namespace anytile::platform::cuda
