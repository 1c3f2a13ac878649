#include "runtime/launch/diagnosis.h"

#include <unistd.h>

#include <fstream>

#include "platform/cuda/gpu.h"
#include "platform/nvml/nvml.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

class Machine {
 public:
  explicit Machine(fs::path root) : root_(std::move(root)) {}

  bool has(std::string_view path) const { return access((root_ / path).c_str(), F_OK) == 0; }
  bool forbids(std::string_view path) const {
    return has(path) && access((root_ / path).c_str(), R_OK | W_OK) != 0;
  }
  bool is_container() const {
    return has(".dockerenv") || has("run/.containerenv") || has(".singularity.d") ||
           has("var/run/secrets/kubernetes.io");
  }

  bool has_module(std::string_view name) const {
    std::ifstream modules(root_ / "proc/modules");
    for (std::string line; std::getline(modules, line);)
      if (line.substr(0, line.find(' ')) == name) return true;
    return false;
  }

  /// The Linux driver that is bound to each of a vendor's cards, or "" for none. Nothing if the bus cannot be
  /// seen.
  std::optional<std::vector<std::string>> drivers_of_cards(std::string_view vendor) const {
    std::error_code absent;
    const fs::directory_iterator devices(root_ / "sys/bus/pci/devices", absent);
    if (absent) return std::nullopt;
    std::vector<std::string> drivers;
    for (const fs::directory_entry& entry : devices) {
      const fs::path& device = entry.path();
      std::string maker, kind;
      std::ifstream(device / "vendor") >> maker;
      std::ifstream(device / "class") >> kind;
      // Display controllers and accelerators, but not a card's audio or a switch.
      if (maker == vendor && (kind.starts_with("0x03") || kind.starts_with("0x12")))
        drivers.push_back(fs::read_symlink(device / "driver", absent).filename());
    }
    return drivers;
  }

 private:
  fs::path root_;
};

std::string hidden_by(std::initializer_list<const char*> variables) {
  for (const char* variable : variables)
    if (const char* value = std::getenv(variable))
      return fmt::format("{} is {:?}, which names no GPU here. Unset it, or give it a GPU's number or UUID",
                         variable, std::string_view(value));
  return "";
}

/// The cause, where the driver's error alone tells it.
std::string cause_in(std::string_view error) {
  const std::array<std::pair<std::string_view, const char*>, 4> causes{{
      {"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
       "The driver's library and its kernel module are of different versions, as after an update. Reboot, or "
       "remove "
       "the other libcuda.so.1 from LD_LIBRARY_PATH or the image"},
      {"CUDA_ERROR_STUB_LIBRARY",
       "That libcuda is the toolkit's stub. Remove its `stubs` folder from LD_LIBRARY_PATH"},
      {"CUDA_ERROR_SYSTEM_NOT_READY",
       "GPUs that NVSwitch joins need their fabric manager. Start nvidia-fabricmanager"},
      {"CUDA_ERROR_MPS_",
       "MPS does not answer. Start nvidia-cuda-mps-control, or unset CUDA_MPS_PIPE_DIRECTORY"},
  }};
  for (const auto& [name, cause] : causes)
    if (error.find(name) != std::string_view::npos) return cause;
  return "";
}

std::string nvidia_cause(const Machine& machine, std::string_view error) {
  if (std::string cause = cause_in(error); !cause.empty()) return cause;
  const auto cards = machine.drivers_of_cards("0x10de");
  const bool has_card = cards && !cards->empty(), has_module = machine.has("proc/driver/nvidia/version"),
             has_library = platform::cuda::installed_driver_version() > 0;
  if (machine.has("dev/nvidiactl") || machine.has("dev/dxg")) {  // the second under WSL
    if (machine.forbids("dev/nvidiactl"))
      return "This user may not open /dev/nvidiactl. Join the group that owns it";
    if (!has_library)
      return machine.is_container()
                 ? "This container has the GPU but not the driver's libraries. Start it with "
                   "NVIDIA_DRIVER_CAPABILITIES=compute,utility"
                 : "The kernel's driver is loaded, but its library is missing. Install libcuda1 "
                   "(on Ubuntu, libnvidia-compute) of the same version";
    if (platform::nvml::has_empty_mig_gpu())
      return "A GPU has MIG on but no instance that this process may use. Ask its administrator for one";
    return error.find("CUDA_ERROR_NO_DEVICE") != std::string_view::npos ||
                   error.find("CUDA_ERROR_INVALID_DEVICE") != std::string_view::npos
               ? hidden_by({"CUDA_VISIBLE_DEVICES"})
               : "";
  }
  if (machine.has_module("nouveau") || (has_card && contains(*cards, "nouveau")))
    return "The nouveau driver is loaded, and has no CUDA. Put `blacklist nouveau` in a file of "
           "/etc/modprobe.d, install "
           "NVIDIA's driver, rebuild the initramfs and reboot";
  if (has_card && contains(*cards, "vfio-pci"))
    return "The GPU is bound to vfio-pci, for a virtual machine. Run there, or bind it to the nvidia driver";
  if (machine.is_container() && (has_module || (has_card && contains(*cards, "nvidia"))))
    return "The host has an NVIDIA GPU, but this container was not given it. Start it with `--gpus all` "
           "(Podman: "
           "`--device nvidia.com/gpu=all`; Kubernetes: a limit of nvidia.com/gpu), which needs NVIDIA's "
           "Container Toolkit";
  if (has_module) return "The driver is loaded, but /dev/nvidiactl is missing. Run `nvidia-modprobe -u -c 0`";
  if (has_card)
    return "There is an NVIDIA GPU, but no driver is loaded for it. Install NVIDIA's driver, 525 or later, "
           "on the host "
           "and reboot; under Secure Boot its module must be signed";
  return cards ? "This machine shows no NVIDIA GPU. Use backend=\"cpu\"" : "";
}

std::string amd_cause(const Machine& machine, std::string_view error) {
  if (machine.forbids("dev/kfd"))
    return "This user may not open /dev/kfd. Join the groups `render` and `video`";
  if (machine.has("dev/kfd"))
    return error.find("no usable GPU") != std::string_view::npos
               ? hidden_by({"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"})
               : "";
  const auto cards = machine.drivers_of_cards("0x1002");
  if (!cards) return "";
  if (cards->empty()) return "This machine shows no AMD GPU. Use backend=\"cpu\"";
  if (machine.is_container() && contains(*cards, "amdgpu"))
    return "The host has an AMD GPU, but this container was not given it. Start it with `--device /dev/kfd "
           "--device "
           "/dev/dri` (Kubernetes: a limit of amd.com/gpu)";
  return "There is an AMD GPU, but no driver gives it a /dev/kfd. Install ROCm's amdgpu driver on the host, "
         "and reboot";
}

}  // namespace

std::string diagnosed(platform::Vendor vendor, const std::string& error, const fs::path& root) {
  const std::string cause =
      (vendor == platform::Vendor::Nvidia ? nvidia_cause : amd_cause)(Machine(root), error);
  if (cause.empty()) return error;
  const size_t advice = error.rfind("). ");
  return fmt::format("{}. {}", error.substr(0, advice == std::string::npos ? advice : advice + 1), cause);
}

}  // namespace anytile::runtime
