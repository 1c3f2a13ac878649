#include "platform/cuda/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <list>

#include "ir/support.h"
#include "platform/cuda/faults.h"
#include "platform/cuda/gpu.h"
#include "platform/errors.h"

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

CUcontext primary_context(int device) {
  static std::mutex mutex;
  static std::map<int, CUcontext> retained;
  const std::lock_guard lock(mutex);
  CUcontext& context = retained[device];
  if (!context)
    check(driver().cuDevicePrimaryCtxRetain(&context, device), fmt::format("open cuda:{}", device));
  return context;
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

CUfunction load_function(const std::string& image, const std::string& symbol, const std::string& name) {
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult loaded =
      driver().cuModuleLoadDataEx(&module, image.c_str(), options.size(), options.data(), values.data());
  check(loaded, fmt::format("load kernel '{}'{}", name, log[0] ? fmt::format(" ({})", log.data()) : ""));
  CUfunction function = nullptr;
  const CUresult found = driver().cuModuleGetFunction(&function, module, symbol.c_str());
  if (found != CUDA_SUCCESS) driver().cuModuleUnload(module);
  check(found, fmt::format("find kernel '{}', whose symbol is mangled unless it is extern \"C\"", name));
  return function;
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
  CUdevice device = 0;
  return driver().cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
}

void synchronize() {
  // A program that has not used the GPU must not be made to.
  void* library = dlopen(kDriverLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (!library) return;
  dlclose(library);
  CUcontext context = nullptr;
  if (entry_points().cuCtxGetCurrent(&context) == CUDA_SUCCESS && context)
    check(driver().cuCtxSynchronize(), "finish the GPU's work");
}

bool is_default_stream(void* stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

StreamScope::StreamScope(int device, void* stream, void* context)
    : device_(device), stream_(stream), context_(context) {
  const Driver& api = driver();
  CUcontext current = nullptr, wanted = static_cast<CUcontext>(context);
  check(api.cuCtxGetCurrent(&current), "find the CUDA context");
  if (wanted && !current) check(api.cuCtxSetCurrent(current = wanted), "enter the CUDA context");
  if (wanted && wanted == current) return;
  if (!wanted && is_default_stream(stream)) {
    context_ = current;
    if (current && current_device() == device) return;
    wanted = primary_context(device);
  }
  if (!wanted) check(api.cuStreamGetCtx(static_cast<CUstream>(stream), &wanted), "use the stream");
  context_ = wanted;
  if (wanted != current) check(api.cuCtxPushCurrent(wanted), "enter the CUDA context");
  pushed_ = wanted != current;
  if (const int actual = current_device(); actual != device) {
    if (pushed_) api.cuCtxPopCurrent(&wanted);
    fail("the stream is on cuda:{} but the arrays are on cuda:{}; pass a stream of their device", actual,
         device);
  }
}

StreamScope::~StreamScope() {
  CUcontext left = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&left);
}

bool StreamScope::is_capturing() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream_), &status), "query the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void StreamScope::upload(uint64_t to, std::string_view bytes) const {
  if (is_capturing()) {  // Every replay reads them, and nothing says when the graph is gone.
    static std::mutex mutex;
    static std::list<std::string> kept;
    const std::lock_guard lock(mutex);
    bytes = kept.emplace_back(bytes);
  }
  check(driver().cuMemcpyAsync(to, reinterpret_cast<CUdeviceptr>(bytes.data()), bytes.size(),
                               static_cast<CUstream>(stream_)),
        "copy arguments");
}

void StreamScope::copy(uint64_t to, uint64_t from, uint64_t bytes) const {
  check(driver().cuMemcpyAsync(to, from, bytes, static_cast<CUstream>(stream_)), "copy an array");
  synchronize();
}

void StreamScope::synchronize() const {
  check(driver().cuStreamSynchronize(static_cast<CUstream>(stream_)), "finish the stream's work");
}

StreamBuffer::StreamBuffer(const StreamScope& scope, uint64_t bytes) : stream_(scope.stream()) {
  CUdeviceptr address = 0;
  if (bytes > 0)
    check(driver().cuMemAllocAsync(&address, bytes, static_cast<CUstream>(stream_)), "allocate GPU memory");
  address_ = address;
}

StreamBuffer::~StreamBuffer() {
  if (address_) driver().cuMemFreeAsync(address_, static_cast<CUstream>(stream_));
}

}  // namespace anytile::platform::cuda
