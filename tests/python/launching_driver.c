// Stands in for libcuda, and prints each launch in place of running it. Every function that is not here
// succeeds. The compiler is given VERSION, CAPABILITY and MULTIPROCESSORS, of which an MPS server leaves its
// context SHARE.
#include <cuda.h>
#include <stdio.h>
#include <string.h>

static CUresult give(int* to, int value) { return *to = value, CUDA_SUCCESS; }

/// NVRTC asks, for a cache of its own.
CUresult cuGetExportTable(const void** table, const CUuuid* id) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuDriverGetVersion(int* version) { return give(version, VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = (CUcontext)16, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, CAPABILITY / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, CAPABILITY % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, MULTIPROCESSORS);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, 227 << 10);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDeviceGetExecAffinitySupport(int* has, CUexecAffinityType type, CUdevice device) {
  return give(has, SHARE < MULTIPROCESSORS);
}

CUresult cuCtxGetExecAffinity(CUexecAffinityParam* affinity, CUexecAffinityType type) {
  return affinity->param.smCount.val = SHARE, CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
  return give(blocks, 1);
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  return give(clusters, SHARE / config->gridDimX);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options,
                            void** values) {
  const char* target = strstr(image, ".target ");
  return printf("load %.*s\n", target ? (int)strcspn(target, "\n") : 5, target ? target : "cubin"),
         fflush(stdout);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  return printf("launch %u\n", config->gridDimX), fflush(stdout);
}
