// Stands in for libcuda and NVML, for as much as listing devices asks of them.
//
// The machine has an A100 that MIG divides, a T4, an H100 and a V100. NVML numbers them the other way round.
// STAND_IN_CUDA is the driver's version, STAND_IN_ERROR what starting it gives, and STAND_IN_EMPTY_MIG takes
// the A100's instances away.
#include <cuda.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nvmlDevice_st {
  const char* name;
  int capability, multiprocessors, shared_kib, uuid;
};

enum { kA100, kT4, kH100, kV100, kCards, kInstances = 2 };
static struct nvmlDevice_st cards[kCards] = {{"A100 MIG 3g.20gb", 80, 42, 163, 0xb1},
                                             {"T4", 75, 40, 64, 0x74},
                                             {"H100", 90, 132, 227, 0x10},
                                             {"V100", 70, 80, 96, 0x70}};
static struct nvmlDevice_st instances[kInstances] = {{"A100 MIG 1g.5gb", .uuid = 0xb0},
                                                     {"A100 MIG 3g.20gb", .uuid = 0xb1}};
static int visible[kCards], visible_count;

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

CUresult cuInit(unsigned flags) {
  const char* list = getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1,2,3";
  for (visible_count = 0; *list >= '0' && *list < '0' + kCards; list += list[1] ? 2 : 1)
    visible[visible_count++] = *list - '0';
  return setting("STAND_IN_ERROR", visible_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_DEVICE                ? "CUDA_ERROR_NO_DEVICE"
          : error == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
                                                       : "CUDA_ERROR_UNKNOWN";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = setting("STAND_IN_CUDA", 13000), CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = visible_count, CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) { return *bytes = 80ul << 30, CUDA_SUCCESS; }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return snprintf(name, length, "%s", cards[visible[device]].name), CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return *uuid = (CUuuid){{(char)cards[visible[device]].uuid}}, CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int length, CUdevice device) {
  return snprintf(address, length, "0000:%02X:00.0", visible[device]), CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return *can = visible[device] + visible[peer] == kH100 + kV100, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const struct nvmlDevice_st* card = &cards[visible[device]];
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card->capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card->capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = card->multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = card->shared_kib << 10; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *value = 1980000; break;
    case CU_DEVICE_ATTRIBUTE_ECC_ENABLED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: *value = card == &cards[kH100]; break;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: *value = card == &cards[kT4]; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

nvmlReturn_t nvmlInit(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return *count = kCards, NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return snprintf(version, length, "580.1.2"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return *device = &cards[kCards - 1 - index], NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* address, nvmlDevice_t* device) {
  return *device = &cards[atoi(address + strlen("0000:"))], NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return snprintf(name, length, "%s", device->name), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return snprintf(uuid, length, "MIG-%02x000000-0000-0000-0000-000000000000", device->uuid), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* megahertz) {
  return NVML_ERROR_NO_PERMISSION;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  *count = type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 7 : 1;
  return device == &cards[kH100] ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* correctable, unsigned* uncorrectable,
                                       unsigned* is_pending, unsigned* has_failed) {
  *correctable = 3, *uncorrectable = 2, *is_pending = 1, *has_failed = 0;
  return device == &cards[kH100] ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  *current = device == &cards[kA100], *pending = NVML_DEVICE_MIG_ENABLE;
  return device->capability >= 80 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return *count = 7, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot, nvmlDevice_t* instance) {
  if (setting("STAND_IN_EMPTY_MIG", 0) || (slot != 0 && slot != 4)) return NVML_ERROR_NOT_FOUND;
  return *instance = &instances[slot / 4], NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  *count = device == &cards[kT4] ? 2 : 0;
  return *count > 0 ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
