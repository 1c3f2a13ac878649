#include "platform/opencl/opencl.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "ir/support.h"
#include "platform/shared_library.h"

namespace anytile::platform::opencl {
namespace {

constexpr std::string_view kCure =
    "Install an OpenCL driver; `apt install pocl-opencl-icd` gives one that runs on the CPU";
/// What the emulation of shuffles takes, beside a plan's shared memory.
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
  ANYTILE_IMPORT(clSetKernelArg);
  ANYTILE_IMPORT(clEnqueueNDRangeKernel);
  ANYTILE_IMPORT(clFinish);
};

void check(cl_int status, std::string_view action) {
  if (status != CL_SUCCESS) fail("cannot {}: OpenCL error {}", action, status);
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
  cl_device_id device = find_device();
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;

  Session() {
    cl_int status = CL_SUCCESS;
    context = api().clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "open the OpenCL device");
    queue = api().clCreateCommandQueue(context, device, 0, &status);
    check(status, "open the OpenCL device");
  }
};

const Session& session() {
  static const Session opened;
  return opened;
}

template <typename T>
T device_info(cl_device_info what) {
  T value{};
  check(api().clGetDeviceInfo(session().device, what, sizeof value, &value, nullptr),
        "query the OpenCL device");
  return value;
}

std::string build_log(cl_program program) {
  size_t size = 0;
  api().clGetProgramBuildInfo(program, session().device, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  std::string log(size, '\0');
  api().clGetProgramBuildInfo(program, session().device, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
  return log;
}

}  // namespace

std::string device_name() { return device_info<std::array<char, 1024>>(CL_DEVICE_NAME).data(); }

codegen::Target native_target(std::optional<bool> emulate_warps) {
  const bool emulates =
      emulate_warps.value_or(device_info<cl_device_type>(CL_DEVICE_TYPE) == CL_DEVICE_TYPE_CPU);
  codegen::Target target = codegen::target_named(emulates ? "opencl-warps" : "opencl");
  target.max_threads = static_cast<int>(std::min<size_t>(
      target.max_threads, std::bit_floor(device_info<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE))));
  target.shared_bytes = std::min(
      target.shared_bytes, device_info<int64_t>(CL_DEVICE_LOCAL_MEM_SIZE) - (emulates ? kShuffleBytes : 0));
  return target;
}

Buffer::Buffer(uint64_t bytes) {
  if (const auto most = device_info<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE); bytes > most)
    fail("the arrays of this launch span {} bytes, and the OpenCL device allows {}; use another backend",
         bytes, most);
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
  cl_int status = CL_SUCCESS;
  const char* text = source.c_str();
  cl_program program = api().clCreateProgramWithSource(session().context, 1, &text, nullptr, &status);
  check(status, "create an OpenCL program");
  const std::shared_ptr<void> owner(program, api().clReleaseProgram);
  const bool rounds_correctly = (device_info<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) &
                                 CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const char* options =
      rounds_correctly ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
  if (api().clBuildProgram(program, 1, &session().device, options, nullptr, nullptr) != CL_SUCCESS)
    fail("the OpenCL driver rejected generated code; please report this with the kernel:\n{}",
         build_log(program));
  cl_kernel kernel = api().clCreateKernel(program, plan_.entry.c_str(), &status);
  check(status, "create an OpenCL kernel");
  kernel_.reset(kernel, api().clReleaseKernel);
}

ir::Grid Kernel::launched(const ir::Grid& grid) const {
  if (!plan_.resident) return grid;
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

  const ir::Grid blocks = launched(grid);
  const std::array<size_t, 3> local{static_cast<size_t>(plan_.threads), 1, 1};
  const std::array<size_t, 3> global{blocks[0] * local[0], blocks[1] * local[1], blocks[2] * local[2]};
  check(api().clEnqueueNDRangeKernel(session().queue, kernel, 3, nullptr, global.data(), local.data(), 0,
                                     nullptr, nullptr),
        "launch the kernel");
  check(api().clFinish(session().queue), "run the kernel");
}

}  // namespace anytile::platform::opencl
