#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "check/settings.h"
#include "transform/passes.h"

namespace anytile::runtime {

/// The settings that compiling a kernel reads. docs/usage.md lists their variables.
struct Options {
  std::filesystem::path cache_directory;  ///< Empty for no cache on disk.
  std::filesystem::path dump_directory;   ///< Empty for no dumps.
  std::filesystem::path save_directory;   ///< Empty if launches are not saved.
  check::Settings check;
  std::string c_compiler;
  std::string nvrtc_library;
  std::string hip_compiler;   ///< hiprtc or clang.
  std::string cpu_target;     ///< Empty for the best.
  std::string cuda_target;    ///< Likewise.
  std::string opencl_target;  ///< Empty for the default.
  int threads = 0;            ///< Zero for one on each processor that the caller may use.

  static Options from_environment();

  /// Writes each stage of compiling to a numbered file, in a new folder of `dump_directory`.
  transform::Dump dump_for(std::string_view kernel_name) const;
};

}  // namespace anytile::runtime
