// The thread IR as a flat list of steps, so that a thread can stop and go on at any of them.
#pragma once

#include "gpu/ir/schedule.h"
#include "ir/arithmetic.h"

namespace anytile::simulator {

struct Step {
  enum class Kind : uint8_t {
    Operation,
    Arithmetic,
    Assign,  ///< `to` = `from`, all at once.
    Jump,
    JumpUnless,  ///< Its operation's condition holds.
    StartCount,  ///< Of a `for` or a `repeat`. It jumps if there is no first iteration,
    Count,       ///< and this if there is a next one.
    Exit,
  };

  Kind kind;
  const ir::Op* op = nullptr;
  size_t target = 0;
  std::vector<ir::Value> from = {}, to = {};
  std::optional<ir::Arithmetic> arithmetic = {};
  ir::LinearMap map = {};
};

struct Code {
  explicit Code(const ir::Function& function);

  const ir::Function& program;
  std::vector<Step> steps;
  /// A thread has a word for each value, and then those of its register arrays, whose values say where they
  /// start.
  std::vector<uint64_t> initial_words;
  ir::ValueMap<const ir::Op*> definitions;
};

}  // namespace anytile::simulator
