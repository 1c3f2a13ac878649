#include "estimate/gpu_model.h"

#include "support/support.h"

namespace anytile::estimate {
namespace {

constexpr std::array<GpuModel, 10> kModels{{
    {"sm_75", "T4", 40, 64, 32, 1.59e9, 320e9, 65e12},
    {"sm_80", "A100 SXM", 108, 64, 2, 1.41e9, 2039e9, 312e12},
    {"sm_86", "A10", 72, 128, 64, 1.695e9, 600e9, 125e12},
    {"sm_89", "L40S", 142, 128, 64, 2.52e9, 864e9, 362e12},
    {"sm_90", "H100 SXM", 132, 128, 2, 1.98e9, 3350e9, 989e12},
    {"sm_90a", "H100 SXM", 132, 128, 2, 1.98e9, 3350e9, 989e12},
    {"sm_120", "RTX 5090", 170, 128, 64, 2.41e9, 1792e9, 209e12},
    {"gfx90a", "MI210", 104, 64, 1, 1.7e9, 1638e9, 181e12},
    {"gfx942", "MI300X", 304, 64, 1, 2.1e9, 5300e9, 1307e12},
    {"gfx1100", "RX 7900 XTX", 48, 128, 32, 2.5e9, 960e9,
     123e12},  // A workgroup has a pair of compute units.
}};

}  // namespace

const GpuModel* find_gpu_model(const codegen::Target& target) {
  const auto* found = std::ranges::find(kModels, target.name, &GpuModel::target);
  return found == kModels.end() ? nullptr : found;
}

const GpuModel& gpu_model(const codegen::Target& target) {
  if (const GpuModel* found = find_gpu_model(target)) return *found;
  std::vector<std::string_view> known;
  known.reserve(kModels.size());
  for (const GpuModel& model : kModels) known.push_back(model.target);
  fail("times cannot be estimated for {}, only for {}", target.name, fmt::join(known, ", "));
}

}  // namespace anytile::estimate
