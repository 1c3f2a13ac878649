// The facts of the processor and of OpenCL's devices.
#include "inventory/facts.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <unistd.h>

#include <fstream>

#include "gpu/layout/mma_layouts.h"
#include "gpu/layout/warp_mma.h"
#include "platform/host/host.h"
#include "platform/host/thread_pool.h"
#include "platform/opencl/opencl.h"
#include "runtime/launch/options.h"

namespace anytile::inventory {
namespace {

std::optional<int64_t> positive(int64_t number) { return number > 0 ? std::optional(number) : std::nullopt; }

std::optional<double> cpu_hertz() {
  if (double kilohertz = 0;
      std::ifstream("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq") >> kilohertz)
    return 1e3 * kilohertz;
  std::ifstream info("/proc/cpuinfo");  // A virtual machine has only this.
  for (std::string line; std::getline(info, line);)
    if (line.starts_with("cpu MHz")) return 1e6 * std::strtod(line.c_str() + line.find(':') + 1, nullptr);
  return std::nullopt;
}

/// The C library's figure is of a whole socket on some processors, so the kernel's comes first.
std::optional<int64_t> cache_bytes(int index, int name) {
  int64_t kibibytes = 0;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", index)) >> kibibytes;
  return positive(kibibytes > 0 ? kibibytes << 10 : sysconf(name));
}

struct OpenClQueries {
  platform::SharedLibrary library{Names{"libOpenCL.so.1"}, "there is no OpenCL library", ""};
  ANYTILE_IMPORT(clGetPlatformIDs);
  ANYTILE_IMPORT(clGetDeviceIDs);
  ANYTILE_IMPORT(clGetDeviceInfo);

  template <typename T>
  T ask(cl_device_id device, cl_device_info what) const {
    T value{};
    clGetDeviceInfo(device, what, sizeof value, &value, nullptr);
    return value;
  }
  std::string text(cl_device_id device, cl_device_info what) const {
    return ask<std::array<char, 1024>>(device, what).data();
  }
};

Facts facts_of_opencl(const OpenClQueries& cl, cl_device_id device) {
  const auto kind = cl.ask<cl_device_type>(device, CL_DEVICE_TYPE);
  Names targets;
  for (const codegen::Target& target : codegen::targets())
    if (target.dialect == codegen::Dialect::OpenCl) targets.push_back(target.name);
  Facts facts;
  facts.row("Kind")
      .text("kind", kind & CL_DEVICE_TYPE_GPU   ? "GPU"
                    : kind & CL_DEVICE_TYPE_CPU ? "CPU"
                                                : "accelerator")
      .text("vendor", cl.text(device, CL_DEVICE_VENDOR));
  facts.row("Version")
      .text("version", cl.text(device, CL_DEVICE_VERSION))
      .text("driver", cl.text(device, CL_DRIVER_VERSION), "driver {}");
  facts.row("Targets").names("targets", targets);
  facts.row("Compute units")
      .number("multiprocessors", cl.ask<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS))
      .number("threads_per_block", cl.ask<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
              "work-groups of up to {}");
  facts.row("Local memory")
      .bytes("shared_bytes_per_block", cl.ask<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE));
  facts.row("Cache").bytes("cache_bytes", cl.ask<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE));
  facts.row("Memory")
      .bytes("memory_bytes", cl.ask<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE))
      .bytes("launch_bytes", cl.ask<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE), "{} for one launch");
  facts.row("Clock").amount("clock_hertz", 1e6 * cl.ask<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY),
                            "Hz");
  facts.row("f64").flag("f64", cl.ask<cl_device_fp_config>(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0);
  facts.row("ECC").flag("ecc", cl.ask<cl_bool>(device, CL_DEVICE_ERROR_CORRECTION_SUPPORT), "on", "off");
  return facts;
}

}  // namespace

Names matrix_types(const codegen::Target& target) {
  using enum ir::Scalar;
  Names names;
  for (const ir::Scalar operand : {F16, BF16, TF32, F8E4M3FN, F8E5M2, I8})
    if (gpu::warp_mma_for(target.matrix_unit, operand) ||
        (target.has_wgmma &&
         !gpu::why_not_wgmma({1, 64, 64, 64}, operand, ir::is_float(operand) ? F32 : I32)) ||
        (operand == BF16 && target.has_bf16_pairs) || (operand == I8 && target.has_vnni))
      names.emplace_back(ir::name_of(operand));
  return names;
}

Facts facts_of_cpu() {
  const codegen::Target target =
      platform::host::native_target(runtime::Options::from_environment().cpu_target);
  const std::string best = platform::host::native_target("").name;
  const auto* level = std::ranges::find(codegen::kX86Levels, best);
  Facts facts;
  facts.row("Targets").names("targets", level == codegen::kX86Levels.end()
                                            ? Names{best}
                                            : Names(codegen::kX86Levels.begin(), level + 1));
  facts.row("Processors")
      .number("multiprocessors", platform::host::available_threads(), "{} for this process")
      .number("processors_online", sysconf(_SC_NPROCESSORS_ONLN), "{} in all");
  facts.row("Registers")
      .number("registers", target.vector_registers, "{} vectors")
      .bytes("vector_bytes", target.vector_bytes, "{} each");
  facts.row("Caches")
      .bytes("l1_bytes", cache_bytes(0, _SC_LEVEL1_DCACHE_SIZE), "L1 {}")
      .bytes("l2_bytes", cache_bytes(2, _SC_LEVEL2_CACHE_SIZE), "L2 {}")
      .bytes("l3_bytes", cache_bytes(3, _SC_LEVEL3_CACHE_SIZE), "L3 {}");
  facts.row("Memory").bytes("memory_bytes", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  facts.row("Clock").amount("clock_hertz", cpu_hertz(), "Hz");
  facts.row("Matrix types")
      .names("matrix_types", matrix_types(target))
      .flag("amx", target.has_amx, "by AMX", "");
  return facts;
}

std::vector<OpenClDevice> opencl_devices() {
  const void* chosen = platform::opencl::device_handle();
  const OpenClQueries cl;
  cl_uint count = 0;
  cl.clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(count);
  cl.clGetPlatformIDs(count, platforms.data(), nullptr);
  std::vector<OpenClDevice> found;
  for (cl_platform_id platform : platforms) {
    if (cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> devices(count);
    cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr);
    for (cl_device_id device : devices)
      found.insert(device == chosen ? found.begin() : found.end(),
                   {cl.text(device, CL_DEVICE_NAME), device == chosen, facts_of_opencl(cl, device)});
  }
  return found;
}

Facts facts_of(Device device) {
  switch (device.backend()) {
    case Backend::Cpu: return facts_of_cpu();
    case Backend::Cuda: return facts_of_nvidia(device.index());
    case Backend::Hip: return facts_of_amd(device.index());
    case Backend::OpenCl: return opencl_devices().at(0).facts;
    case Backend::Check: break;
  }
  return {};
}

}  // namespace anytile::inventory
