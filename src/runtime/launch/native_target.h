#pragma once

#include "codegen/target.h"
#include "platform/compiler.h"
#include "runtime/launch/device.h"
#include "runtime/launch/options.h"

namespace anytile::runtime {

/// What kernels are compiled to for one device of this machine.
struct NativeTarget {
  std::string name;  ///< As `anytile compile` takes it. It may be virtual, such as compute_80.
  codegen::Target target;

  /// The form in which the device loads it.
  platform::Compiler::Output output() const {
    using enum platform::Compiler::Output;
    return name.starts_with("compute_") ? Assembly : Binary;
  }
};

/// Of any backend but `check`. Throws, with the cure, if the device has none.
NativeTarget native_target(Backend backend, int index, const Options& options);

}  // namespace anytile::runtime
