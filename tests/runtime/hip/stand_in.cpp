// A stand-in for libamdhip64, for machines with no AMD GPU. It refuses what HIP's documentation forbids, and
// records each launch. Real code objects only load; what `host_clang` compiled also runs, one block at a
// time.
//
// Device 0 is a gfx942, 1 a gfx1100, 2 a gfx90a, and 3 has no target. Their memory faults if the host touches
// it.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "block.h"
#pragma GCC visibility push(default)
#include "platform/hip/declarations.h"
#pragma GCC visibility pop

// NOLINTBEGIN(readability-identifier-naming)

struct ihipStream_t {
  int device, priority;
};
struct ihipEvent_t {
  std::chrono::steady_clock::time_point time;
};
struct ihipModuleSymbol_t {
  std::string name;
  int device;
  RunThread run;
};
struct ihipModule_t {
  std::string_view image;
  ihipModuleSymbol_t function;
};

namespace {

constexpr std::array kTargets{"gfx942:sramecc+:xnack-", "gfx1100", "gfx90a:sramecc+:xnack-", "gfx803"};
constexpr int kMultiprocessors = 3, kSharedBytes = 64 << 10, kMaxThreads = 1024;

std::mutex mutex;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
auto& allocations = *new std::map<char*, size_t>;  // outlives static buffers
std::string launches;
bool is_capturing = false;
bool has_faulted = false;
thread_local int current_device = 0;

hipError_t require(bool holds) { return holds ? hipSuccess : hipErrorInvalidValue; }
bool is_device(int device) { return device >= 0 && device < std::ssize(kTargets); }
bool is_default(hipStream_t stream) { return reinterpret_cast<size_t>(stream) <= hipStreamPerThread; }
bool is_current(hipStream_t stream) { return is_default(stream) || stream->device == current_device; }

/// While it lives, the device's memory can be touched.
struct OnDevice {
  OnDevice() { protect(PROT_READ | PROT_WRITE); }
  ~OnDevice() { protect(PROT_NONE); }

  static void protect(int access) {
    for (const auto& [address, bytes] : allocations) mprotect(address, bytes, access);
  }

  /// False if the bytes start in an allocation and leave it.
  static bool holds(const void* first, size_t bytes) {
    const auto* start = static_cast<const char*>(first);
    for (const auto& [address, size] : allocations)
      if (start >= address && start < address + size) return start + bytes <= address + size;
    return true;
  }

  const std::lock_guard<std::mutex> lock{mutex};
};

RunningBlock block;
RunThread run_thread;
ucontext_t scheduler;
std::array<ucontext_t, kMaxThreads> fibers;
std::array<bool, kMaxThreads> has_ended;

void run_block() {
  constexpr size_t kStackBytes = 1 << 20;
  static auto* const stacks =
      static_cast<char*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  block.end_turn = [] { swapcontext(&fibers[block.thread], &scheduler); };
  for (unsigned t = 0; t < block.threads; ++t) {
    getcontext(&fibers[t]);
    fibers[t].uc_stack = {stacks + t * kStackBytes, 0, kStackBytes};
    fibers[t].uc_link = &scheduler;
    has_ended[t] = false;
    makecontext(
        &fibers[t], [] { run_thread(&block), has_ended[block.thread] = true; }, 0);
  }
  for (unsigned left = block.threads; left > 0;)
    for (block.thread = 0; block.thread < block.threads; ++block.thread) {
      if (has_ended[block.thread]) continue;
      swapcontext(&scheduler, &fibers[block.thread]);
      left -= has_ended[block.thread];
    }
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)
/// One line for each launch since the last call.
const char* stand_in_launches() {
  static std::string given;
  return (given = std::exchange(launches, "")).c_str();
}
void stand_in_capture(bool is_on) { is_capturing = is_on; }
size_t stand_in_allocations() { return allocations.size(); }
/// The next wait reports a fault.
void stand_in_fault() { has_faulted = true; }
#pragma GCC visibility pop
}

const char* hipGetErrorName(hipError_t error) {
  return error == hipErrorOutOfMemory ? "OutOfMemory" : "Error";
}
const char* hipGetErrorString(hipError_t /*error*/) { return "the stand-in refuses"; }
hipError_t hipGetLastError() { return hipSuccess; }
hipError_t hipRuntimeGetVersion(int* version) { return *version = 60342134, hipSuccess; }
hipError_t hipGetDeviceCount(int* count) { return *count = kTargets.size(), hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = current_device, hipSuccess; }
hipError_t hipSetDevice(int device) {
  return is_device(device) ? (current_device = device, hipSuccess) : hipErrorInvalidDevice;
}
hipError_t hipDeviceGetName(char* name, int length, hipDevice_t device) {
  return std::strncpy(name, "Stand-in", length), require(is_device(device));
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  *value = attribute == hipDeviceAttributeMultiprocessorCount ? kMultiprocessors : kSharedBytes;
  return require(is_device(device));
}
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600* properties, int device) {
  return is_device(device) ? (std::strcpy(properties->gcnArchName, kTargets[device]), hipSuccess)
                           : hipErrorInvalidDevice;
}
hipError_t hipDeviceSynchronize() {
  return std::exchange(has_faulted, false) ? hipErrorIllegalAddress : hipSuccess;
}

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority) {
  *stream = new ihipStream_t{current_device, std::max(-1, std::min(priority, 1))};
  return require(flags == hipStreamNonBlocking);
}
hipError_t hipStreamDestroy(hipStream_t stream) { return delete stream, hipSuccess; }
hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* device) {
  return *device = stream->device, hipSuccess;
}
hipError_t hipStreamGetPriority(hipStream_t stream, int* priority) {
  return *priority = stream->priority, hipSuccess;
}
hipError_t hipStreamIsCapturing(hipStream_t /*stream*/, hipStreamCaptureStatus* status) {
  return *status = static_cast<hipStreamCaptureStatus>(is_capturing), hipSuccess;
}
hipError_t hipStreamSynchronize(hipStream_t /*stream*/) { return hipDeviceSynchronize(); }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return require(is_current(stream) && event && flags == 0);
}

hipError_t hipEventCreate(hipEvent_t* event) { return *event = new ihipEvent_t, hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return event->time = std::chrono::steady_clock::now(), require(is_current(stream));
}
hipError_t hipEventQuery(hipEvent_t event) { return require(event); }
hipError_t hipEventSynchronize(hipEvent_t event) { return require(event); }
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(),
         hipSuccess;
}

hipError_t hipMalloc(void** address, size_t bytes) {
  if (bytes > size_t{8} << 30) return hipErrorOutOfMemory;
  const OnDevice device;
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*address == MAP_FAILED) return hipErrorOutOfMemory;
  std::memset(*address, 0xcd, bytes);
  allocations[static_cast<char*>(*address)] = bytes;
  return hipSuccess;
}
hipError_t hipFree(void* address) {
  const OnDevice device;
  const auto freed = allocations.extract(static_cast<char*>(address));
  return require(freed && munmap(address, freed.mapped()) == 0);
}
hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) {
  return *address = std::malloc(bytes), require(flags == hipHostMallocPortable);
}
hipError_t hipHostFree(void* address) { return std::free(address), hipSuccess; }
hipError_t hipMallocAsync(void** address, size_t bytes, hipStream_t stream) {
  return is_current(stream) ? hipMalloc(address, bytes) : hipErrorInvalidValue;
}
hipError_t hipFreeAsync(void* address, hipStream_t stream) {
  return is_current(stream) ? hipFree(address) : hipErrorInvalidValue;
}
hipError_t hipMemsetAsync(void* address, int value, size_t bytes, hipStream_t stream) {
  const OnDevice device;
  return require(is_current(stream) && OnDevice::holds(address, bytes) && std::memset(address, value, bytes));
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes,
                            size_t rows, hipMemcpyKind kind, hipStream_t stream) {
  const OnDevice device;
  if (kind != hipMemcpyDefault || !is_current(stream) || std::min(to_pitch, from_pitch) < bytes ||
      !OnDevice::holds(to, (rows - 1) * to_pitch + bytes) ||
      !OnDevice::holds(from, (rows - 1) * from_pitch + bytes))
    return hipErrorInvalidValue;
  for (size_t row = 0; row < rows; ++row)
    std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch,
                bytes);
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const auto* elf = static_cast<const Elf64_Ehdr*>(image);
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return hipErrorInvalidImage;
  const std::string_view bytes(static_cast<const char*>(image),
                               elf->e_shoff + elf->e_shnum * sizeof(Elf64_Shdr));
  RunThread run = nullptr;
  if (elf->e_machine == EM_AMDGPU) {
    const std::string target = kTargets[current_device];
    if (bytes.find("amdhsa--" + target.substr(0, target.find(':'))) == bytes.npos)
      return hipErrorInvalidImage;
  } else {
    const int file = memfd_create("module", 0);  // It stays open, so that no other module gets its name.
    if (write(file, bytes.data(), bytes.size()) < 0) return hipErrorInvalidImage;
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (!library) return std::fputs(dlerror(), stderr), hipErrorInvalidImage;
    run = reinterpret_cast<RunThread>(dlsym(library, "run_thread"));
  }
  *module = new ihipModule_t{bytes, {"", current_device, run}};
  return hipSuccess;
}
hipError_t hipModuleUnload(hipModule_t module) { return delete module, hipSuccess; }
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* symbol) {
  module->function.name = symbol;
  *function = &module->function;
  return module->image.find(symbol) == std::string_view::npos ? hipErrorNotFound : hipSuccess;
}
hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t /*function*/) {
  return *value = attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? kMaxThreads : 0, hipSuccess;
}
hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t /*function*/,
                                                              int threads, size_t shared_bytes) {
  return *blocks = 1, require(threads <= kMaxThreads && shared_bytes <= kSharedBytes);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y,
                                 unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void** parameters, void** extra) {
  const OnDevice device;
  const unsigned count = threads_x * threads_y * threads_z;
  if (function->device != current_device || !is_current(stream) || extra || count == 0 ||
      count > kMaxThreads || shared_bytes > kSharedBytes || uint64_t{blocks_x} * threads_x >> 32 != 0 ||
      std::min(blocks_x, std::min(blocks_y, blocks_z)) == 0 || std::max(blocks_y, blocks_z) > 65536)
    return hipErrorInvalidValue;
  launches += function->name;
  for (const size_t number :
       std::array<size_t, 5>{blocks_x, blocks_y, blocks_z, static_cast<size_t>(current_device),
                             reinterpret_cast<size_t>(stream)})
    launches += " " + std::to_string(number);
  launches += "\n";
  run_thread = function->run;
  for (uint64_t n = 0; run_thread && n < uint64_t{blocks_x} * blocks_y * blocks_z; ++n) {
    block = {{static_cast<unsigned>(n % blocks_x), static_cast<unsigned>(n / blocks_x % blocks_y),
              static_cast<unsigned>(n / blocks_x / blocks_y)},
             blocks_x,
             count,
             shared_bytes,
             parameters,
             0,
             nullptr};
    run_block();
  }
  return hipSuccess;
}

// NOLINTEND(readability-identifier-naming)
