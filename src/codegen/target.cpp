#include "codegen/target.h"

#include <vector>

#include "support/support.h"

namespace anytile::codegen {
namespace {

Target cpu(const char* name, int vector_bytes, int vector_registers) {
  return {name, Dialect::C, vector_bytes, vector_registers};
}

Target nvidia(int capability, int64_t shared_kib, bool is_hopper = false) {
  return {.name = fmt::format("sm_{}{}", capability, is_hopper ? "a" : ""),
          .dialect = Dialect::Cuda,
          .lanes = 32,
          .max_threads = 1024,
          .shared_bytes = shared_kib << 10,
          .matrix_unit = capability < 80   ? MatrixUnit::Turing
                         : capability < 89 ? MatrixUnit::Ampere
                                           : MatrixUnit::Ada,
          .has_async_copy = capability >= 80,
          .has_wgmma = is_hopper,
          .has_tma = is_hopper};
}

Target amd(const char* name, int lanes, MatrixUnit unit) {
  return {.name = name,
          .dialect = Dialect::Hip,
          .lanes = lanes,
          .max_threads = 1024,
          .shared_bytes = 64 << 10,
          .matrix_unit = unit};
}

/// A GPU's warps, shuffles and matrix instructions, through local memory, for machines that lack it.
Target emulated(Target gpu, std::string_view name = "") {
  gpu.name = fmt::format("opencl-{}", name.empty() ? gpu.name : name);
  gpu.dialect = Dialect::OpenCl;
  gpu.has_tma = false;
  return gpu;
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all{
      cpu("x86-64", 16, 16),
      cpu("x86-64-v3", 32, 16),
      cpu("x86-64-v4", 64, 32),
      {"x86-64-v4-vnni", Dialect::C, 64, 32, true},
      {"x86-64-v4-bf16", Dialect::C, 64, 32, true, true},
      {"x86-64-v4-amx", Dialect::C, 64, 32, true, true, true},
      cpu("armv8-a", 16, 32),
      nvidia(75, 64),
      nvidia(80, 163),
      nvidia(86, 99),
      nvidia(87, 163),
      nvidia(89, 99),
      nvidia(90, 227),
      nvidia(90, 227, true),
      nvidia(100, 227),
      nvidia(103, 227),
      nvidia(110, 227),
      nvidia(120, 99),
      nvidia(121, 99),
      amd("gfx90a", 64, MatrixUnit::Cdna2),
      amd("gfx942", 64, MatrixUnit::Cdna3),
      amd("gfx1100", 32, MatrixUnit::Rdna3),
      {.name = "opencl", .dialect = Dialect::OpenCl},
      emulated(nvidia(90, 227, true), "warps"),
      emulated(nvidia(75, 64)),
      emulated(nvidia(89, 99)),
      emulated(amd("gfx90a", 64, MatrixUnit::Cdna2)),
      emulated(amd("gfx942", 64, MatrixUnit::Cdna3)),
      emulated(amd("gfx1100", 32, MatrixUnit::Rdna3)),
  };
  return all;
}

Target target_named(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Target& target : targets()) {
    if (target.name == name) return target;
    known.push_back(target.name);
  }
  fail("unknown target '{}'; the targets are {}", name, fmt::join(known, ", "));
}

Target standalone_target(std::string_view gpu) {
  constexpr std::array<std::string_view, 6> kGpus{"sm_90", "sm_100", "sm_103", "sm_110", "sm_120", "sm_121"};
  if (gpu.ends_with('a') || gpu.ends_with('f')) gpu.remove_suffix(1);
  if (!contains(kGpus, gpu))
    fail("cannot compile for '{}', only for {}{}", gpu, fmt::join(kGpus, ", "),
         gpu.starts_with("sm_8") ? "; before sm_90, a kernel cannot state its own block size" : "");
  Target target = target_named(gpu == "sm_90" ? "sm_90a" : gpu);
  // Only code for that very architecture may have over 48 KiB of static shared memory.
  target.name = fmt::format("{}a", gpu);
  target.max_cluster = 8;  // The launcher would have to allow more.
  target.is_standalone = true;
  return target;
}

}  // namespace anytile::codegen
