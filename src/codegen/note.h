#pragma once

#include "ir/function.h"

namespace anytile::codegen {

/// What keeps a kernel from a fast path.
struct Obstacle {
  std::string reason;  ///< It follows "because".
  std::string cure;    ///< What the kernel's author can change, as an order. Empty if nothing helps.
};

/// Why an access is not contiguous along any axis.
Obstacle lack_of_neighbours(const ir::Op& access);

/// The kind of time that a note is about. By it and the location, an estimate finds what the note costs.
enum class Waste : uint8_t {
  None,
  Latency,  ///< Of a load that is not started ahead.
  NarrowAccess,
  BankConflicts,
  SlowerUnit,  ///< Of an MMA.
  Padding,
  Conversion,  ///< Of numbers, in a loop.
  LayoutConversion,
  Transposition,  ///< Of an MMA's operand.
  Spills,
  SmallGrid,
};

/// A fast path that was not taken.
struct Note {
  ir::Location location;  ///< Empty if it concerns the whole kernel.
  std::string what;
  Obstacle why;
  Waste waste = Waste::None;
};

using Notes = std::vector<Note>;

/// "file:line: what, because reason", with the kernel's name in place of a missing location.
std::string to_string(const Note& note, std::string_view kernel);

}  // namespace anytile::codegen
