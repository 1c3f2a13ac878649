// The processor that this process runs on.
#pragma once

#include <memory>

#include "codegen/generate.h"
#include "ir/launch.h"
#include "platform/compiler.h"
#include "platform/shared_library.h"

namespace anytile::platform::host {

/// The best target that this processor runs.
codegen::Target native_target();
std::string processor_name();

/// `program` is a path, or a name to look for in PATH; if empty, gcc, cc or clang.
std::unique_ptr<Compiler> c_compiler(const std::string& program, const codegen::Target& target);

/// A compiled kernel, loaded into this process.
class Kernel {
 public:
  Kernel(std::string_view shared_object, const codegen::LaunchPlan& plan);

  /// Returns when all blocks are done.
  void launch(const ir::Grid& users_grid, ir::Arguments arguments, int threads) const;

 private:
  using Entry = void (*)(const uint64_t* arguments, const int64_t* grid, int64_t first_block,
                         int64_t end_block, char* workspace);

  SharedLibrary library_;
  Entry entry_;
  codegen::LaunchPlan plan_;
};

}  // namespace anytile::platform::host
