#pragma once

#include <set>

#include "codegen/choices.h"
#include "gpu/ir/schedule.h"

namespace anytile::gpu {

using codegen::kMaxStages;
using codegen::pinned_or;
using codegen::Waste;

/// What the passes before the GPU's leave for the launch to do. A standalone kernel must do it itself.
struct LaunchSetup {
  size_t fastest_axis = 0;             ///< See `order_blocks`.
  std::vector<Op> static_memory = {};  ///< These operations give the kernel's last parameters.

  bool allocates() const { return std::ranges::count(static_memory, Opcode::Alloca, &Op::code) > 0; }
};

/// What a pass may know besides the kernel, and where it says what it could not do.
struct PassContext {
  const Target& target;
  Choices choices = {};
  LaunchSetup setup = {};
  Notes notes = {};
  Notes minor_notes = {};  ///< Shown only where a launch's estimate finds that they cost time.
  std::set<std::string> followed_hints = {};

  void note(const Op& op, std::string what, Obstacle why, Waste waste = Waste::None) {
    notes.push_back({op.location, std::move(what), std::move(why), waste});
  }
  /// One of cuTile's, or zero.
  int64_t hint(const ir::Attributes& attrs, std::string_view name) const {
    return attrs.hint(target.architecture(), name).value_or(0);
  }
};

}  // namespace anytile::gpu
