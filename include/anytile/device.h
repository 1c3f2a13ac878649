#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "anytile/error.h"

namespace anytile {

enum class Backend : uint8_t { Check, Cpu, Cuda, OpenCl, Hip };

/// Where kernels run. It is only a name: using a device that this machine lacks is what fails.
class ANYTILE_API Device {
 public:
  /// An interpreter that throws `CheckError` at a kernel's first fault.
  static Device check() { return {Backend::Check, 0}; }
  static Device cpu() { return {Backend::Cpu, 0}; }
  static Device cuda(int index = 0) { return {Backend::Cuda, index}; }
  /// An AMD GPU.
  static Device hip(int index = 0) { return {Backend::Hip, index}; }
  /// The first OpenCL GPU, or else the first OpenCL device.
  static Device opencl() { return {Backend::OpenCl, 0}; }

  /// "check", "cpu", "cuda", "cuda:1", "hip", "hip:1" or "opencl".
  static Device named(std::string_view name);
  /// The one that ANYTILE_BACKEND names, else the first NVIDIA GPU if there is one, else the CPU.
  static Device preferred();
  /// Those that can compile and run kernels here.
  static std::vector<Device> all();

  Backend backend() const { return backend_; }
  int index() const { return index_; }
  /// As `named` takes it.
  std::string name() const;
  /// Describes the hardware and its target. Throws, saying what to do, if the device cannot compile and run
  /// kernels.
  std::string description() const;

  bool operator==(const Device&) const = default;

 private:
  Device(Backend backend, int index) : backend_(backend), index_(index) {}

  Backend backend_;
  int index_;
};

}  // namespace anytile
