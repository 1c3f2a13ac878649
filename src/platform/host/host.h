// The processor that this process runs on.
#pragma once

#include <atomic>
#include <memory>

#include "codegen/generated_kernel.h"
#include "ir/launch.h"
#include "platform/compiler.h"
#include "platform/shared_library.h"

namespace anytile::platform::host {

/// `wanted`, which this processor must run, or if that is empty the best that it does.
codegen::Target native_target(std::string_view wanted);
std::string processor_name();

/// `program` is a path, or a name to look for in PATH; if empty, gcc, cc or clang.
std::unique_ptr<Compiler> c_compiler(const std::string& program, const codegen::Target& target,
                                     LineInfo line_info = LineInfo::With);

/// A compiled kernel, loaded into this process.
class Kernel {
 public:
  Kernel(std::string_view shared_object, const codegen::LaunchPlan& plan);

  /// Returns when all blocks are done. See `run_blocks`.
  void launch(const ir::Grid& users_grid, ir::Arguments arguments, int threads) const;

 private:
  SharedLibrary library_;
  codegen::CpuEntry entry_;
  codegen::LaunchPlan plan_;
  mutable std::atomic<float> seconds_for_a_block_ = 0;
};

}  // namespace anytile::platform::host
