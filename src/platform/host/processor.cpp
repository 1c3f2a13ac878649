#include <fstream>

#include "platform/host/host.h"

namespace anytile::platform::host {

codegen::Target native_target() {
#if defined(__x86_64__)
  const bool has_v3 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_v4 = has_v3 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return codegen::target_named(has_v4 ? "x86-64-v4" : has_v3 ? "x86-64-v3" : "x86-64");
#else
  return codegen::target_named("armv8-a");
#endif
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);)
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  return "CPU";
}

}  // namespace anytile::platform::host
