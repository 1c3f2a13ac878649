// The CUDA driver, loaded when first needed.
#pragma once

#include <cuda.h>

#include "platform/gpu/api.h"
#include "platform/shared_library.h"

namespace anytile::platform::cuda {

/// The driver's functions. Those that came after CUDA 12.0 may be null.
struct Driver {
  SharedLibrary library;
  ANYTILE_IMPORT(cuInit);
  ANYTILE_IMPORT(cuGetErrorName);
  ANYTILE_IMPORT(cuGetErrorString);
  ANYTILE_IMPORT(cuDriverGetVersion);
  ANYTILE_IMPORT(cuDeviceGetCount);
  ANYTILE_IMPORT(cuDeviceGetName);
  ANYTILE_IMPORT(cuDeviceGetAttribute);
  ANYTILE_IMPORT(cuDevicePrimaryCtxRetain);
  ANYTILE_IMPORT(cuDevicePrimaryCtxGetState);
  ANYTILE_IMPORT(cuCtxGetCurrent);
  ANYTILE_IMPORT(cuCtxGetDevice);
  ANYTILE_IMPORT(cuCtxGetId);
  ANYTILE_IMPORT(cuCtxSetCurrent);
  ANYTILE_IMPORT(cuCtxPushCurrent);
  ANYTILE_IMPORT(cuCtxPopCurrent);
  ANYTILE_IMPORT(cuCtxSynchronize);
  ANYTILE_IMPORT(cuCtxGetExecAffinity);
  ANYTILE_IMPORT(cuDeviceGetExecAffinitySupport);
  ANYTILE_IMPORT(cuStreamCreateWithPriority);
  ANYTILE_IMPORT(cuStreamGetPriority);
  ANYTILE_IMPORT(cuStreamDestroy);
  ANYTILE_IMPORT(cuStreamWaitEvent);
  ANYTILE_IMPORT(cuStreamGetCtx);
  ANYTILE_IMPORT(cuStreamSynchronize);
  ANYTILE_IMPORT(cuStreamIsCapturing);
  ANYTILE_IMPORT(cuThreadExchangeStreamCaptureMode);
  // The header's name is that of a later version, which drivers before 545 lack.
  using CaptureInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                                   const CUgraphNode** dependencies, size_t* count);
  CaptureInfo capture_info = library.function<CaptureInfo>("cuStreamGetCaptureInfo_v2");
  ANYTILE_IMPORT(cuUserObjectCreate);
  ANYTILE_IMPORT(cuGraphRetainUserObject);
  ANYTILE_IMPORT(cuEventCreate);
  ANYTILE_IMPORT(cuEventDestroy);
  ANYTILE_IMPORT(cuEventRecord);
  ANYTILE_IMPORT(cuEventQuery);
  ANYTILE_IMPORT(cuEventSynchronize);
  // The header's name is that of a later version, which drivers before 570 lack.
  decltype(&::cuEventElapsedTime) elapsed_time =
      library.function<decltype(elapsed_time)>("cuEventElapsedTime");
  ANYTILE_IMPORT(cuMemAlloc);
  ANYTILE_IMPORT(cuMemFree);
  ANYTILE_IMPORT(cuMemHostAlloc);
  ANYTILE_IMPORT(cuMemFreeHost);
  ANYTILE_IMPORT(cuMemHostRegister);
  ANYTILE_IMPORT(cuMemHostGetDevicePointer);
  ANYTILE_IMPORT(cuPointerGetAttribute);
  ANYTILE_IMPORT(cuMemsetD8Async);
  ANYTILE_IMPORT(cuMemcpy2DAsync);
  ANYTILE_IMPORT(cuMemAllocAsync);
  ANYTILE_IMPORT(cuMemFreeAsync);
  ANYTILE_IMPORT(cuMemcpyAsync);
  ANYTILE_IMPORT(cuModuleLoadData);
  ANYTILE_IMPORT(cuModuleLoadDataEx);
  ANYTILE_IMPORT(cuModuleUnload);
  ANYTILE_IMPORT(cuModuleGetFunction);
  ANYTILE_IMPORT(cuFuncGetAttribute);
  ANYTILE_IMPORT_IF_PRESENT(cuFuncGetParamInfo);  // 12.4
  ANYTILE_IMPORT(cuFuncSetAttribute);
  ANYTILE_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  ANYTILE_IMPORT(cuOccupancyMaxActiveClusters);
  ANYTILE_IMPORT(cuStreamGetId);
  ANYTILE_IMPORT(cuMemsetD32Async);
  ANYTILE_IMPORT(cuTensorMapEncodeTiled);
  ANYTILE_IMPORT(cuLaunchKernel);
  ANYTILE_IMPORT(cuLaunchKernelEx);

  // Green contexts came with 12.4, and the last two of these with 12.5.
  ANYTILE_IMPORT_IF_PRESENT(cuDeviceGetDevResource);
  ANYTILE_IMPORT_IF_PRESENT(cuCtxGetDevResource);
  ANYTILE_IMPORT_IF_PRESENT(cuGreenCtxGetDevResource);
  ANYTILE_IMPORT_IF_PRESENT(cuDevSmResourceSplitByCount);
  ANYTILE_IMPORT_IF_PRESENT(cuDevResourceGenerateDesc);
  ANYTILE_IMPORT_IF_PRESENT(cuGreenCtxCreate);
  ANYTILE_IMPORT_IF_PRESENT(cuCtxFromGreenCtx);
  ANYTILE_IMPORT_IF_PRESENT(cuGreenCtxStreamCreate);
  ANYTILE_IMPORT_IF_PRESENT(cuStreamGetCtx_v2);
};

/// Throws if there is no driver, or it finds no GPU.
const Driver& driver();

/// Whether anyone in this process has started the driver. Asking does not.
bool is_in_use();

/// Throws "cannot `action`: the driver's reason" unless `result` is success.
void check(CUresult result, std::string_view action);

int device_attribute(CUdevice_attribute attribute, int device);

/// Unlike a context's address, its id is never reused.
uint64_t current_context_id();

/// Has a context current for as long as it lives.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& api_ = driver();
};

/// While any thread captures a graph, the driver refuses calls that might wait, such as allocating or
/// querying an event, and invalidates the capture. While this lives, this thread is in relaxed capture mode,
/// which allows them.
class BesideCaptures {
 public:
  BesideCaptures() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Driver& api_ = driver();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Owns a resource of the current context. `release` is called in that context, if it still exists.
std::shared_ptr<void> own_in_context(void* resource, void (*release)(void*));

/// Loads PTX, a cubin or a fatbin into the current context. `name` is for messages.
LoadedFunction load_function(const std::string& image, const std::string& symbol, const std::string& name);

}  // namespace anytile::platform::cuda
