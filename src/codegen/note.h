#pragma once

#include "ir/function.h"

namespace anytile::codegen {

/// What keeps a kernel from a fast path.
struct Obstacle {
  std::string reason;  ///< It follows "because".
  std::string cure;    ///< What the kernel's author can change, as an order. Empty if nothing helps.
};

/// A fast path that was not taken.
struct Note {
  ir::Location location;  ///< Empty if it concerns the whole kernel.
  std::string what;
  Obstacle why;
};

using Notes = std::vector<Note>;

/// "file:line: what, because reason", with the kernel's name in place of a missing location.
std::string to_string(const Note& note, std::string_view kernel);

}  // namespace anytile::codegen
