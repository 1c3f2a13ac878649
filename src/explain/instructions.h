// What each kind of statement is called on each GPU. One that is not named here is left out of an
// explanation.
#pragma once

#include "gpu/thread/thread_program.h"

namespace anytile::explain {

struct Instruction {
  enum class Kind : uint8_t { Other, Global, Copy, Matrix };  ///< A Copy is done by a unit of its own.

  std::string name;
  Kind kind = Kind::Other;
  int64_t bytes = 0;                          ///< That it moves: for each lane, or all of a Copy.
  codegen::gpu::LinearMap lane_offsets = {};  ///< In shared memory.
  int64_t count = 1;
};

std::optional<Instruction> instruction_of(const codegen::gpu::Statement& statement,
                                          const codegen::gpu::ThreadProgram& program,
                                          const codegen::Target& target);

}  // namespace anytile::explain
