#include "platform/nvml/nvml.h"

#include <nvml.h>

#include <array>

#include "anytile/error.h"
#include "platform/shared_library.h"

namespace anytile::platform::nvml {
namespace {

struct Api {
  SharedLibrary library;
  ANYTILE_IMPORT(nvmlInit);
  ANYTILE_IMPORT(nvmlSystemGetDriverVersion);
  ANYTILE_IMPORT(nvmlDeviceGetCount);
  ANYTILE_IMPORT(nvmlDeviceGetHandleByIndex);
  ANYTILE_IMPORT(nvmlDeviceGetHandleByPciBusId);
  ANYTILE_IMPORT(nvmlDeviceGetName);
  ANYTILE_IMPORT(nvmlDeviceGetUUID);
  ANYTILE_IMPORT(nvmlDeviceGetClockInfo);
  ANYTILE_IMPORT(nvmlDeviceGetTotalEccErrors);
  ANYTILE_IMPORT(nvmlDeviceGetRemappedRows);
  ANYTILE_IMPORT(nvmlDeviceGetMigMode);
  ANYTILE_IMPORT(nvmlDeviceGetMaxMigDeviceCount);
  ANYTILE_IMPORT(nvmlDeviceGetMigDeviceHandleByIndex);
  ANYTILE_IMPORT(nvmlDeviceGetMPSComputeRunningProcesses);
};

/// Null if there is none, or it does not start.
const Api* api() {
  static const Api* const started = []() -> const Api* {
    try {
      static const std::string name = "libnvidia-ml.so.1";
      static const Api* const loaded = new Api{{{&name, 1}, "", ""}};
      return loaded->nvmlInit() == NVML_SUCCESS ? loaded : nullptr;
    } catch (const Error&) {
      return nullptr;
    }
  }();
  return started;
}

std::string text_of(nvmlReturn_t (*get)(nvmlDevice_t, char*, unsigned), nvmlDevice_t device) {
  std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> text{};
  return get(device, text.data(), text.size()) == NVML_SUCCESS ? text.data() : "";
}

void read_mig(nvmlDevice_t device, GpuState& state) {
  unsigned current = 0, pending = 0, slots = 0;
  if (api()->nvmlDeviceGetMigMode(device, &current, &pending) != NVML_SUCCESS) return;
  state.has_mig_on = current == NVML_DEVICE_MIG_ENABLE;
  state.will_have_mig_on = pending == NVML_DEVICE_MIG_ENABLE;
  if (!*state.has_mig_on || api()->nvmlDeviceGetMaxMigDeviceCount(device, &slots) != NVML_SUCCESS) return;
  for (unsigned slot = 0; slot < slots; ++slot)
    if (nvmlDevice_t part = nullptr;
        api()->nvmlDeviceGetMigDeviceHandleByIndex(device, slot, &part) == NVML_SUCCESS)
      state.mig_instances.push_back(
          {text_of(api()->nvmlDeviceGetName, part), text_of(api()->nvmlDeviceGetUUID, part)});
}

}  // namespace

GpuState state_of(const std::string& pci_address) {
  GpuState state;
  nvmlDevice_t device = nullptr;
  if (!api() || api()->nvmlDeviceGetHandleByPciBusId(pci_address.c_str(), &device) != NVML_SUCCESS)
    return state;
  const auto errors = [&](nvmlMemoryErrorType_t type) -> std::optional<int64_t> {
    unsigned long long count = 0;
    if (api()->nvmlDeviceGetTotalEccErrors(device, type, NVML_VOLATILE_ECC, &count) != NVML_SUCCESS)
      return {};
    return count;
  };
  state.corrected_errors = errors(NVML_MEMORY_ERROR_TYPE_CORRECTED);
  state.uncorrected_errors = errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
  if (unsigned correctable = 0, uncorrectable = 0, pending = 0, failed = 0;
      api()->nvmlDeviceGetRemappedRows(device, &correctable, &uncorrectable, &pending, &failed) ==
      NVML_SUCCESS)
    state.remapped_rows = {correctable, uncorrectable, pending != 0, failed != 0};
  if (unsigned megahertz = 0;
      api()->nvmlDeviceGetClockInfo(device, NVML_CLOCK_SM, &megahertz) == NVML_SUCCESS)
    state.clock_hertz = int64_t{megahertz} * 1'000'000;
  unsigned clients = 0;  // Given no room, it says how much it needs.
  if (const nvmlReturn_t result = api()->nvmlDeviceGetMPSComputeRunningProcesses(device, &clients, nullptr);
      result == NVML_SUCCESS || result == NVML_ERROR_INSUFFICIENT_SIZE)
    state.mps_clients = clients;
  read_mig(device, state);
  return state;
}

std::optional<std::string> driver_release() {
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> text{};
  if (!api() || api()->nvmlSystemGetDriverVersion(text.data(), text.size()) != NVML_SUCCESS) return {};
  return text.data();
}

bool has_empty_mig_gpu() {
  unsigned count = 0;
  if (!api() || api()->nvmlDeviceGetCount(&count) != NVML_SUCCESS) return false;
  for (unsigned index = 0; index < count; ++index) {
    GpuState state;
    if (nvmlDevice_t device = nullptr; api()->nvmlDeviceGetHandleByIndex(index, &device) == NVML_SUCCESS)
      read_mig(device, state);
    if (state.has_mig_on.value_or(false) && state.mig_instances.empty()) return true;
  }
  return false;
}

}  // namespace anytile::platform::nvml
