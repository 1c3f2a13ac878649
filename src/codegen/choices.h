#pragma once

#include "ir/function.h"

namespace anytile::codegen {

/// The compiler's choices that a launch has pinned. Only code for NVIDIA GPUs follows them.
struct Choices {
  /// They travel as a kernel's hints for this target.
  static constexpr std::string_view kTarget = "anytile";

  std::optional<int64_t> warps = {};    ///< That compute, in each block.
  std::optional<int64_t> stages = {};   ///< Of a pipelined loop.
  std::optional<int64_t> cluster = {};  ///< Blocks that share their loads, or share out their tiles.

  static Choices of(const ir::Function& function) {
    return {function.attrs.hint(kTarget, "warps"), function.attrs.hint(kTarget, "stages"),
            function.attrs.hint(kTarget, "cluster")};
  }
};

inline int X(const char* name, int otherwise) {  // HACK
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : otherwise;
}

}  // namespace anytile::codegen
