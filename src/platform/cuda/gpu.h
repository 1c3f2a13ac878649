// NVIDIA GPUs. Nothing here needs the vendor's headers or libraries until it is called.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "codegen/generate.h"
#include "ir/launch.h"
#include "platform/compiler.h"
#include "platform/cuda/targets.h"

namespace anytile::platform::cuda {

/// Asks without starting the driver, which a process that later forks must not do.
bool has_gpu();
/// The version of CUDA that the driver has, or zero if there is no driver. This does not start it either.
int installed_driver_version();
int device_count();
std::string device_name(int device);

Properties properties_of(int device);
/// The device of this thread's context, or the first.
int current_device();
/// Waits for all work in this thread's context, if it has one.
void synchronize();

/// `library` is the path of NVRTC; if empty, it is looked for. It needs no GPU.
std::unique_ptr<Compiler> nvrtc_compiler(const std::string& library, const codegen::Target& target);
const Toolkit& toolkit_of(const std::string& library);
inline int nvrtc_version(const std::string& library) { return toolkit_of(library).version; }

/// PTX, a cubin or a fatbin, and a kernel in it.
struct Image {
  std::string bytes;
  std::string symbol;
};

/// Compiles a user's source. `name` is a C++ expression that names a `__global__` function.
Image compile_kernel(const std::string& library, const Architecture& target, const std::string& source,
                     const std::string& name, const std::vector<std::string>& options);

bool is_default_stream(void* stream);

/// The caller's stream, with its context current for as long as this lives. For a default stream that
/// is the thread's own context if it is on `device`, and else the device's primary one.
class StreamScope {
 public:
  /// Given the stream's `context`, it asks the driver less; and as in CUDA's runtime, a thread that had no
  /// context keeps that one.
  StreamScope(int device, void* stream, void* context = nullptr);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

  int device() const { return device_; }
  void* stream() const { return stream_; }
  void* context() const { return context_; }
  bool is_capturing() const;
  void synchronize() const;
  /// In stream order, without waiting. `bytes` are in pageable memory, and may be freed on return.
  void upload(uint64_t to, std::string_view bytes) const;
  /// Between any two of host and device, in stream order, and waits for it.
  void copy(uint64_t to, uint64_t from, uint64_t bytes) const;

 private:
  int device_;
  void* stream_;
  void* context_;
  bool pushed_ = false;
};

/// Device memory that is allocated and freed in stream order.
class StreamBuffer {
 public:
  StreamBuffer(const StreamScope& scope, uint64_t bytes);
  StreamBuffer(const StreamBuffer&) = delete;
  StreamBuffer& operator=(const StreamBuffer&) = delete;
  ~StreamBuffer();

  uint64_t address() const { return address_; }

 private:
  void* stream_;
  uint64_t address_ = 0;
};

}  // namespace anytile::platform::cuda
