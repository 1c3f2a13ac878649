// What NVIDIA's management library tells of a GPU. It is loaded when needed, and never asked to set anything.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace anytile::platform::nvml {

struct RemappedRows {
  int64_t correctable, uncorrectable;
  bool is_pending, has_failed;
};

struct MigInstance {
  std::string name, uuid;
};

/// Each part is missing if NVML is, or if the GPU or this user's rights do not allow the question.
struct GpuState {
  std::optional<int64_t> corrected_errors, uncorrected_errors;  ///< Since the driver was loaded.
  std::optional<RemappedRows> remapped_rows;
  std::optional<bool> has_mig_on, will_have_mig_on;  ///< The second after the next reset.
  std::vector<MigInstance> mig_instances;
  std::optional<int64_t> mps_clients;
  std::optional<int64_t> clock_hertz;  ///< At this moment.
};

/// Of the whole card at a PCI address such as "0000:3B:00.0".
GpuState state_of(const std::string& pci_address);
/// Such as "580.65.06".
std::optional<std::string> driver_release();
/// Whether some GPU has MIG on and no instance, which leaves CUDA nothing of it.
bool has_empty_mig_gpu();

}  // namespace anytile::platform::nvml
