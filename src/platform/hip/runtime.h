// The HIP runtime, loaded when first needed.
#pragma once

#include "platform/gpu/api.h"
#include "platform/hip/declarations.h"
#include "platform/shared_library.h"

namespace anytile::platform::hip {

struct Runtime {
  SharedLibrary library;
  ANYTILE_IMPORT(hipGetErrorName);
  ANYTILE_IMPORT(hipGetErrorString);
  ANYTILE_IMPORT(hipGetLastError);
  ANYTILE_IMPORT(hipRuntimeGetVersion);
  ANYTILE_IMPORT(hipGetDeviceCount);
  ANYTILE_IMPORT(hipGetDevice);
  ANYTILE_IMPORT(hipSetDevice);
  ANYTILE_IMPORT(hipDeviceGetName);
  ANYTILE_IMPORT(hipDeviceGetAttribute);
  ANYTILE_IMPORT(hipGetDevicePropertiesR0600);
  ANYTILE_IMPORT(hipDeviceSynchronize);
  ANYTILE_IMPORT(hipStreamCreateWithPriority);
  ANYTILE_IMPORT(hipStreamDestroy);
  ANYTILE_IMPORT(hipStreamGetDevice);
  ANYTILE_IMPORT(hipStreamGetPriority);
  ANYTILE_IMPORT(hipStreamIsCapturing);
  ANYTILE_IMPORT(hipStreamSynchronize);
  ANYTILE_IMPORT(hipStreamWaitEvent);
  ANYTILE_IMPORT(hipEventCreate);
  ANYTILE_IMPORT(hipEventDestroy);
  ANYTILE_IMPORT(hipEventRecord);
  ANYTILE_IMPORT(hipEventQuery);
  ANYTILE_IMPORT(hipEventSynchronize);
  ANYTILE_IMPORT(hipEventElapsedTime);
  ANYTILE_IMPORT(hipMalloc);
  ANYTILE_IMPORT(hipFree);
  ANYTILE_IMPORT(hipHostMalloc);
  ANYTILE_IMPORT(hipHostFree);
  ANYTILE_IMPORT(hipMallocAsync);
  ANYTILE_IMPORT(hipFreeAsync);
  ANYTILE_IMPORT(hipMemsetAsync);
  ANYTILE_IMPORT(hipMemcpyAsync);
  ANYTILE_IMPORT(hipMemcpy2DAsync);
  ANYTILE_IMPORT(hipModuleLoadData);
  ANYTILE_IMPORT(hipModuleUnload);
  ANYTILE_IMPORT(hipModuleGetFunction);
  ANYTILE_IMPORT(hipFuncGetAttribute);
  ANYTILE_IMPORT(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor);
  ANYTILE_IMPORT(hipModuleLaunchKernel);
};

/// Throws if there is none, or it finds no GPU.
const Runtime& runtime();
/// Whether anyone in this process has loaded it, and it has a GPU.
bool is_in_use();

/// Throws "cannot `action`: the runtime's reason" unless `result` is success.
void check(hipError_t result, std::string_view action);

/// Loads a code object on the current device. `name` is for messages.
LoadedFunction load_function(const StreamState& state, const Image& image, const std::string& name);

bool is_capturing(const StreamState& state);

/// Enqueues it.
void launch_function(hipFunction_t function, const ir::Grid& blocks, const ir::Grid& threads,
                     int64_t shared_bytes, void* stream, void** parameters);

}  // namespace anytile::platform::hip
