#include "codegen/target.h"

#include <vector>

#include "ir/support.h"

namespace anytile::codegen {
namespace {

Target cpu(const char* name, int vector_bytes, int vector_registers) {
  return {name, Dialect::C, vector_bytes, vector_registers};
}

Target nvidia(const char* name, int64_t shared_kib, bool is_hopper = false) {
  return {.name = name,
          .dialect = Dialect::Cuda,
          .lanes = 32,
          .max_threads = 1024,
          .shared_bytes = shared_kib << 10,
          .has_wgmma = is_hopper,
          .has_tma = is_hopper};
}

const std::vector<Target>& targets() {
  static const std::vector<Target> all{
      cpu("x86-64", 16, 16),
      cpu("x86-64-v3", 32, 16),
      cpu("x86-64-v4", 64, 32),
      {"x86-64-v4-vnni", Dialect::C, 64, 32, true},
      {"x86-64-v4-bf16", Dialect::C, 64, 32, true, true},
      {"x86-64-v4-amx", Dialect::C, 64, 32, true, true, true},
      cpu("armv8-a", 16, 32),
      nvidia("sm_80", 163),
      nvidia("sm_86", 99),
      nvidia("sm_87", 163),
      nvidia("sm_89", 99),
      nvidia("sm_90", 227),
      nvidia("sm_90a", 227, true),
      nvidia("sm_100", 227),
      nvidia("sm_103", 227),
      nvidia("sm_110", 227),
      nvidia("sm_120", 99),
      nvidia("sm_121", 99),
      {.name = "opencl", .dialect = Dialect::OpenCl},
      // Hopper's warps, shuffles and wgmma, emulated through local memory, for machines with no GPU.
      {.name = "opencl-warps",
       .dialect = Dialect::OpenCl,
       .lanes = 32,
       .max_threads = 1024,
       .shared_bytes = 227 << 10,
       .has_wgmma = true},
  };
  return all;
}

}  // namespace

Target target_named(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Target& target : targets()) {
    if (target.name == name) return target;
    known.push_back(target.name);
  }
  fail("unknown target '{}'; the targets are {}", name, fmt::join(known, ", "));
}

}  // namespace anytile::codegen
