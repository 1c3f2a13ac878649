#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "platform/host/host.h"
#include "support/support.h"

namespace anytile::platform::host {
namespace {

#if defined(__x86_64__)
/// Linux saves the AMX registers only for a process that asks, and refuses where it cannot.
bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  constexpr unsigned kBf16TilesAndBytes = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned unused = 0, features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  return (features & kBf16TilesAndBytes) == kBf16TilesAndBytes &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

/// The targets that this processor runs, from the oldest.
std::span<const std::string_view> levels() {
  const std::array has{
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"),
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"),
      __builtin_cpu_supports("avx512vnni") != 0, __builtin_cpu_supports("avx512bf16") != 0};
  size_t count = 1 + (std::ranges::find(has, false) - has.begin());
  if (count > has.size() && may_use_amx()) ++count;
  return std::span(codegen::kX86Levels).first(count);
}
#else
std::span<const std::string_view> levels() {
  static constexpr std::array<std::string_view, 1> kLevels{"armv8-a"};
  return kLevels;
}
#endif

}  // namespace

codegen::Target native_target(std::string_view wanted) {
  static const std::span<const std::string_view> runs = levels();
  if (!wanted.empty() && !contains(runs, wanted))
    fail("ANYTILE_CPU_TARGET is '{}', but this processor runs only {}", wanted, fmt::join(runs, ", "));
  return codegen::target_named(wanted.empty() ? runs.back() : wanted);
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);)
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  return "CPU";
}

}  // namespace anytile::platform::host
