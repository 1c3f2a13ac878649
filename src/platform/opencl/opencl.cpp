#include "platform/opencl/opencl.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <unistd.h>

#include <map>

#include "codegen/emit/atomics.h"
#include "platform/errors.h"
#include "platform/shared_library.h"
#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::platform::opencl {
namespace {

constexpr std::string_view kCure =
    "Install an OpenCL driver; `apt install pocl-opencl-icd` gives one that runs on the CPU";
/// Local memory for emulating shuffles, on top of a plan's shared memory.
constexpr int64_t kShuffleBytes = 8 << 10;

struct Api {
  SharedLibrary library;
  ANYTILE_IMPORT(clGetPlatformIDs);
  ANYTILE_IMPORT(clGetDeviceIDs);
  ANYTILE_IMPORT(clGetDeviceInfo);
  ANYTILE_IMPORT(clCreateContext);
  ANYTILE_IMPORT(clCreateCommandQueue);
  ANYTILE_IMPORT(clCreateBuffer);
  ANYTILE_IMPORT(clReleaseMemObject);
  ANYTILE_IMPORT(clEnqueueWriteBuffer);
  ANYTILE_IMPORT(clEnqueueReadBuffer);
  ANYTILE_IMPORT(clCreateProgramWithSource);
  ANYTILE_IMPORT(clBuildProgram);
  ANYTILE_IMPORT(clGetProgramBuildInfo);
  ANYTILE_IMPORT(clReleaseProgram);
  ANYTILE_IMPORT(clCreateKernel);
  ANYTILE_IMPORT(clReleaseKernel);
  ANYTILE_IMPORT(clGetKernelInfo);
  ANYTILE_IMPORT(clGetKernelArgInfo);
  ANYTILE_IMPORT(clEnqueueMapBuffer);
  ANYTILE_IMPORT(clEnqueueUnmapMemObject);
  ANYTILE_IMPORT(clSetKernelArg);
  ANYTILE_IMPORT(clEnqueueNDRangeKernel);
  ANYTILE_IMPORT(clFinish);
  ANYTILE_IMPORT(clGetEventProfilingInfo);
  ANYTILE_IMPORT(clReleaseEvent);
};

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  const std::string message = fmt::format("cannot {}: OpenCL error {}", action, status);
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY)
    throw OutOfMemory(message);
  throw Error(message);
}

const Api& api() {
  static const std::string name = "libOpenCL.so.1";
  static const Api* const loaded = new Api{{{&name, 1}, "the opencl backend found no OpenCL library", kCure}};
  return *loaded;
}

cl_device_id find_device() {
  std::array<cl_platform_id, 16> platforms{};
  cl_uint count = 0;
  if (api().clGetPlatformIDs(platforms.size(), platforms.data(), &count) != CL_SUCCESS) count = 0;
  for (const cl_device_type kind : {cl_device_type{CL_DEVICE_TYPE_GPU}, cl_device_type{CL_DEVICE_TYPE_ALL}})
    for (cl_platform_id platform : std::span(platforms).first(std::min<size_t>(count, platforms.size())))
      if (cl_device_id device = nullptr;
          api().clGetDeviceIDs(platform, kind, 1, &device, nullptr) == CL_SUCCESS)
        return device;
  fail("the opencl backend found no OpenCL device. {}", kCure);
}

struct Session {
  pid_t process = getpid();
  cl_device_id device = find_device();
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;

  Session() {
    cl_int status = CL_SUCCESS;
    context = api().clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "open the OpenCL device");
    queue = api().clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
    check(status, "open the OpenCL device");
  }
};

const Session& session() {
  static const Session opened;
  if (opened.process != getpid())  // The driver's threads were not copied, so a launch would never end.
    fail(
        "the opencl backend cannot be used in a process that was forked after its first use; start processes "
        "with the \"spawn\" method");
  return opened;
}

template <typename T>
T device_info(cl_device_info what) {
  T value{};
  check(api().clGetDeviceInfo(session().device, what, sizeof value, &value, nullptr),
        "query the OpenCL device");
  return value;
}

/// The options with which generated code has a fence across the whole device. OpenCL 1.2's own orders memory
/// only within a work-group.
std::optional<std::string> device_fence_options() {
  // OpenCL 3.0's names for these are hidden from a program that targets 1.2.
  constexpr cl_device_info kFenceCapabilities = 0x1064;
  constexpr cl_bitfield kAcquireRelease = 1 << 1, kDeviceScope = 1 << 5,
                        kNeeded = kAcquireRelease | kDeviceScope;
  constexpr cl_uint kNvidia = 0x10de;
  using Text = std::array<char, 1024>;
  const std::string version = device_info<Text>(CL_DEVICE_VERSION).data();
  if (version.starts_with("OpenCL 2.")) return "-cl-std=CL2.0";
  if (!version.starts_with("OpenCL 1.") &&
      (device_info<cl_bitfield>(kFenceCapabilities) & kNeeded) == kNeeded)
    return "-cl-std=CL3.0";
  if (device_info<cl_uint>(CL_DEVICE_VENDOR_ID) == kNvidia) return "-cl-std=CL1.2 -DTAKES_PTX";
  return std::nullopt;
}

std::string build_log(cl_program program) {
  size_t size = 0;
  api().clGetProgramBuildInfo(program, session().device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  api().clGetProgramBuildInfo(program, session().device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  return log.substr(0, log.find('\0'));
}

template <typename Failure>
std::shared_ptr<void> build(const std::string& source, const std::string& options, const std::string& name,
                            std::string_view complaint) {
  cl_int status = CL_SUCCESS;
  const char* text = source.c_str();
  cl_program program = api().clCreateProgramWithSource(session().context, 1, &text, nullptr, &status);
  check(status, "create an OpenCL program");
  const std::shared_ptr<void> owner(program, api().clReleaseProgram);
  const auto compile = [owner, program, options, device = session().device] {
    return api().clBuildProgram(program, 1, &device, options.c_str(), nullptr, nullptr);
  };
  if (run_interruptibly(compile) != CL_SUCCESS)
    throw Failure(fmt::format("{}:\n{}", complaint, build_log(program)));
  cl_kernel kernel = api().clCreateKernel(program, name.c_str(), &status);
  check(status, fmt::format("find kernel '{}' in its source", name));
  return {kernel, api().clReleaseKernel};
}

thread_local cl_ulong kernel_nanoseconds = 0;

cl_ulong time_of(cl_event launch, cl_profiling_info moment) {
  cl_ulong nanoseconds = 0;
  check(api().clGetEventProfilingInfo(launch, moment, sizeof nanoseconds, &nanoseconds, nullptr),
        "time the kernel");
  return nanoseconds;
}

/// A driver may finish compiling a kernel at its first launch, so that one can be interrupted.
void run(cl_kernel kernel, const ir::Grid& blocks, const ir::Grid& threads, bool is_interruptible) {
  std::array<size_t, 3> local{}, global{};
  for (size_t axis = 0; axis < 3; ++axis) {
    local[axis] = threads[axis];
    global[axis] = blocks[axis] * threads[axis];
  }
  cl_event event = nullptr;
  const cl_int status = api().clEnqueueNDRangeKernel(session().queue, kernel, 3, nullptr, global.data(),
                                                     local.data(), 0, nullptr, &event);
  if (status == CL_INVALID_WORK_GROUP_SIZE || status == CL_INVALID_WORK_ITEM_SIZE)
    fail("the OpenCL device cannot run this kernel in blocks of ({}) threads", fmt::join(threads, ", "));
  check(status, "launch the kernel");
  const std::shared_ptr<void> owner(event, api().clReleaseEvent);
  const auto finish = [queue = session().queue] { return api().clFinish(queue); };
  if (const cl_int outcome = is_interruptible ? run_interruptibly(finish) : finish())
    throw Fault(fmt::format("running the kernel gave OpenCL error {}", outcome));
  kernel_nanoseconds += time_of(event, CL_PROFILING_COMMAND_END) - time_of(event, CL_PROFILING_COMMAND_START);
}

/// A buffer over each array of a launch. OpenCL leaves buffers over the same memory undefined, so arrays that
/// start together share one, and any other overlap must only be read.
class HostBuffers {
 public:
  explicit HostBuffers(std::span<const ThreadLaunch::Argument> arguments) {
    for (const ThreadLaunch::Argument& array : arguments) {
      if (!array.is_array || array.bytes == 0) continue;
      Entry& entry = entries_[static_cast<const char*>(array.data)];
      entry.bytes = std::max(entry.bytes, array.bytes);
      entry.is_written |= !array.is_read_only;
    }
    const char *end = nullptr, *written_end = nullptr;
    for (auto& [start, entry] : entries_) {
      if (start < (entry.is_written ? end : written_end))
        fail(
            "arrays that an OpenCL kernel may write cannot partly overlap others; pass one array and an "
            "offset");
      end = std::max(end, start + entry.bytes);
      if (entry.is_written) written_end = end;
      cl_int status = CL_SUCCESS;
      cl_mem memory = api().clCreateBuffer(
          session().context, CL_MEM_USE_HOST_PTR | (entry.is_written ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY),
          entry.bytes, const_cast<char*>(start), &status);
      check(status, "give an array to OpenCL");
      entry.memory.reset(memory, api().clReleaseMemObject);
    }
  }

  /// Null for an empty array.
  void* handle_for(const ThreadLaunch::Argument& array) const {
    return array.bytes == 0 ? nullptr : entries_.at(static_cast<const char*>(array.data)).memory.get();
  }

  /// Mapping a buffer brings the host's memory up to date.
  void write_back() const {
    for (const auto& [start, entry] : entries_) {
      if (!entry.is_written) continue;
      auto* const memory = static_cast<cl_mem>(entry.memory.get());
      cl_int status = CL_SUCCESS;
      void* mapped = api().clEnqueueMapBuffer(session().queue, memory, CL_TRUE, CL_MAP_READ, 0, entry.bytes,
                                              0, nullptr, nullptr, &status);
      check(status, "copy an array");
      check(api().clEnqueueUnmapMemObject(session().queue, memory, mapped, 0, nullptr, nullptr),
            "copy an array");
    }
    check(api().clFinish(session().queue), "copy an array");
  }

 private:
  struct Entry {
    uint64_t bytes = 0;
    bool is_written = false;
    std::shared_ptr<void> memory;
  };

  std::map<const char*, Entry> entries_;
};

}  // namespace

std::string device_name() { return device_info<std::array<char, 1024>>(CL_DEVICE_NAME).data(); }

const void* device_handle() { return session().device; }

codegen::Target native_target(std::string_view name) {
  if (name.empty())
    name = device_info<cl_device_type>(CL_DEVICE_TYPE) == CL_DEVICE_TYPE_CPU ? "opencl-warps" : "opencl";
  codegen::Target target = codegen::target_named(name);
  const bool emulates = target.lanes > 1;
  target.max_threads = static_cast<int>(std::min<size_t>(
      target.max_threads, std::bit_floor(device_info<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE))));
  target.shared_bytes = std::min(
      target.shared_bytes, device_info<int64_t>(CL_DEVICE_LOCAL_MEM_SIZE) - (emulates ? kShuffleBytes : 0));
  return target;
}

bool has_device_fence() { return device_fence_options().has_value(); }

double kernel_seconds() { return static_cast<double>(kernel_nanoseconds) / 1e9; }

Buffer::Buffer(uint64_t bytes) {
  if (const auto most = device_info<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE); bytes > most)
    throw OutOfMemory(
        fmt::format("the launch needs {} bytes in one buffer, and the OpenCL device allows {}", bytes, most));
  cl_int status = CL_SUCCESS;
  cl_mem memory = api().clCreateBuffer(session().context, CL_MEM_READ_WRITE, std::max<uint64_t>(bytes, 1),
                                       nullptr, &status);
  check(status, "allocate OpenCL memory");
  memory_.reset(memory, api().clReleaseMemObject);
}

void Buffer::write(uint64_t offset, const void* from, uint64_t bytes) const {
  check(api().clEnqueueWriteBuffer(session().queue, static_cast<cl_mem>(memory_.get()), CL_TRUE, offset,
                                   bytes, from, 0, nullptr, nullptr),
        "copy an array");
}

void Buffer::read(void* to, uint64_t offset, uint64_t bytes) const {
  check(api().clEnqueueReadBuffer(session().queue, static_cast<cl_mem>(memory_.get()), CL_TRUE, offset, bytes,
                                  to, 0, nullptr, nullptr),
        "copy an array");
}

Kernel::Kernel(const std::string& source, codegen::LaunchPlan plan) : plan_(std::move(plan)) {
  const bool rounds_correctly = (device_info<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) &
                                 CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const bool has_fence = source.find(codegen::kDeviceFence) != std::string::npos;
  const std::string options =
      fmt::format("{} -w{}", (has_fence ? device_fence_options() : std::nullopt).value_or("-cl-std=CL1.2"),
                  rounds_correctly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  kernel_ = build<Rejection>(source, options, plan_.entry, "the OpenCL driver rejected generated code");
}

ir::Grid Kernel::launched(const ir::Grid& grid) const {
  if (!plan_.is_persistent) return grid;
  return {std::min<int64_t>(ir::block_count(grid), device_info<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS)), 1, 1};
}

void Kernel::launch(const Buffer& buffer, uint64_t workspace_offset, const ir::Grid& users_grid,
                    ir::Arguments arguments) const {
  const ir::Grid grid = plan_.grid_for(users_grid);
  const std::lock_guard lock(mutex_);
  auto* const kernel = static_cast<cl_kernel>(kernel_.get());
  cl_uint index = 0;
  const auto pass = [&](size_t bytes, uint64_t word) {
    check(api().clSetKernelArg(kernel, index++, bytes, &word), "pass an argument");
  };
  for (size_t i = 0; i < plan_.parameter_bytes.size(); ++i) pass(plan_.parameter_bytes[i], arguments[i]);
  for (const int64_t extent : {grid[0], grid[1], grid[2], int64_t{0}, int64_t{0}})
    pass(sizeof(cl_uint), extent);
  pass(sizeof(cl_ulong), workspace_offset);
  pass(sizeof(cl_mem), reinterpret_cast<uint64_t>(buffer.memory_.get()));
  run(kernel, launched(grid), {plan_.threads, 1, 1}, !std::exchange(has_run_, true));
}

void ThreadKernel::launch(const ThreadLaunch& launch) const {
  const std::lock_guard lock(mutex_);
  if (!kernel_)
    kernel_ = build<Error>(source_, options_ + " -cl-kernel-arg-info", name_,
                           fmt::format("kernel '{}' does not compile", name_));
  auto* const kernel = static_cast<cl_kernel>(kernel_.get());
  cl_uint count = 0;
  check(api().clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, nullptr), "query the kernel");
  const auto space_of = [&](cl_uint index) {
    cl_kernel_arg_address_qualifier space = 0;
    check(api().clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space,
                                   nullptr),
          "query the kernel");
    return space;
  };
  if (count > 0 && space_of(count - 1) == CL_KERNEL_ARG_ADDRESS_LOCAL) {
    if (launch.shared_bytes < 1 || launch.shared_bytes > device_info<int64_t>(CL_DEVICE_LOCAL_MEM_SIZE))
      fail("kernel '{}' takes __local memory; give its block shared bytes, up to {}", name_,
           device_info<int64_t>(CL_DEVICE_LOCAL_MEM_SIZE));
    check(api().clSetKernelArg(kernel, --count, launch.shared_bytes, nullptr), "reserve local memory");
  }
  if (launch.arguments.size() != count)
    fail("kernel '{}' takes {} arguments, but was given {}", name_, count, launch.arguments.size());

  const HostBuffers buffers(launch.arguments);
  for (cl_uint i = 0; i < count; ++i) {
    const ThreadLaunch::Argument& argument = launch.arguments[i];
    const cl_kernel_arg_address_qualifier space = space_of(i);
    const void* memory = argument.is_array ? buffers.handle_for(argument) : nullptr;
    if (argument.is_array !=
            (space == CL_KERNEL_ARG_ADDRESS_GLOBAL || space == CL_KERNEL_ARG_ADDRESS_CONSTANT) ||
        api().clSetKernelArg(kernel, i, argument.is_array ? sizeof memory : argument.bytes,
                             argument.is_array ? static_cast<const void*>(&memory) : argument.data) !=
            CL_SUCCESS)
      fail("argument {} of kernel '{}' is {}, which its parameter does not take", i + 1, name_,
           argument.is_array ? "an array" : fmt::format("a value of {} bytes", argument.bytes));
  }
  if (ir::block_count(launch.grid) == 0) return;
  run(kernel, launch.grid, launch.block, false);  // It works in the caller's memory.
  buffers.write_back();
}

}  // namespace anytile::platform::opencl
