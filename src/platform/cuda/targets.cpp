#include "platform/cuda/targets.h"

#include <charconv>

#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

std::string release(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

/// Tegra's GPUs share no machine code with any other.
bool is_tegra(int capability) { return capability == 87 || capability == 101 || capability == 110; }

bool hardware_runs(int capability, const Architecture& code) {
  if (code.capability == capability) return true;
  if (code.capability > capability || code.is_specific) return false;
  return code.is_virtual ||
         (code.capability / 10 == capability / 10 && !is_tegra(code.capability) && !is_tegra(capability));
}

/// Machine code loads on any driver of its major version, but PTX only on one that is as new.
bool driver_loads(int driver_version, const Architecture& code, int toolkit_version) {
  return code.is_virtual ? toolkit_version <= driver_version
                         : toolkit_version / 1000 <= driver_version / 1000;
}

}  // namespace

std::optional<Architecture> Architecture::named(std::string_view target) {
  Architecture architecture{0, target.starts_with("compute_"), target.ends_with('a')};
  if (!architecture.is_virtual && !target.starts_with("sm_")) return std::nullopt;
  std::from_chars(target.data() + target.find('_') + 1, target.data() + target.size(),
                  architecture.capability);
  return architecture;
}

std::string Architecture::name() const {
  return fmt::format("{}_{}{}", is_virtual ? "compute" : "sm", capability, is_specific ? "a" : "");
}

bool Toolkit::knows(const Architecture& architecture) const {
  // Clusters use `st.async`, which came with 12.1.
  return contains(capabilities, architecture.capability) && (!architecture.is_specific || version >= 12010);
}

void Toolkit::require(const Architecture& architecture) const {
  if (!knows(architecture))
    fail(
        "NVRTC {} cannot compile for {}. Run `pip install -U 'anytile[cu13]'` (cu12 for a driver before "
        "580), or set ANYTILE_NVRTC to the path of another",
        release(version), architecture.name());
}

bool can_run(const Properties& gpu, const Architecture& code, int toolkit_version) {
  return hardware_runs(gpu.capability, code) && driver_loads(gpu.driver_version, code, toolkit_version);
}

Architecture best_architecture(const Properties& gpu, const Toolkit& toolkit,
                               std::span<const Architecture> known) {
  std::vector<Architecture> candidates;
  for (const Architecture& real : known)
    for (const Architecture& code : {real, {real.capability, true, real.is_specific}})
      if (toolkit.knows(code) && hardware_runs(gpu.capability, code)) candidates.push_back(code);
  if (candidates.empty())
    fail("this GPU, of compute capability {}.{}, is older than every NVIDIA target; use backend=\"opencl\"",
         gpu.capability / 10, gpu.capability % 10);
  // A driver that loads any of them loads the best.
  const Architecture best = std::ranges::max(candidates, {}, &Architecture::merit);
  require_usable(gpu, toolkit, best);
  return best;
}

void require_usable(const Properties& gpu, const Toolkit& toolkit, const Architecture& code) {
  if (!hardware_runs(gpu.capability, code))
    fail("a GPU of compute capability {}.{} cannot run code for {}", gpu.capability / 10, gpu.capability % 10,
         code.name());
  toolkit.require(code);
  if (!driver_loads(gpu.driver_version, code, toolkit.version))
    fail(
        "NVRTC {0} is newer than the driver, which is of CUDA {1} and cannot load its code for {2}. Update "
        "the "
        "driver, or run `pip install 'nvidia-cuda-nvrtc{3}=={1}.*'`, or set ANYTILE_NVRTC to such a library",
        release(toolkit.version), release(gpu.driver_version), code.name(),
        gpu.driver_version < 13000 ? "-cu12" : "");
}

}  // namespace anytile::platform::cuda
