// What each operation of the thread IR is called on each GPU. One that is not named here is left out of an
// explanation.
#pragma once

#include "analysis/dataflow.h"
#include "codegen/target.h"

namespace anytile::explain {

struct Instruction {
  enum class Kind : uint8_t { Other, Global, Copy, Matrix };  ///< A Copy is done by TMA.

  std::string name;
  Kind kind = Kind::Other;
  int64_t bytes = 0;  ///< How many it moves for each lane, or in all for a Copy.
};

std::optional<Instruction> instruction_of(const analysis::Dataflow& program, const ir::Op& op,
                                          const codegen::Target& target);

}  // namespace anytile::explain
