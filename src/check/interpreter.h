#pragma once

#include <chrono>

#include "check/access.h"
#include "check/show.h"

namespace anytile::check {

/// Why a tile block stopped running.
struct Pause {
  enum class Reason : uint8_t {
    Finished,
    Stopped,  ///< By a fault that it cannot go on from.
    Busy,     ///< It has long looped on memory that others write, so it yields to them.
    Waits,    ///< An iteration of a loop accessed just what the one before did.
  };

  Reason reason;
  const ir::Op* loop = nullptr;
  uint64_t accesses = 0;  ///< A hash of where it is, and of all that it accessed since it last paused.
  uint64_t state = 0;     ///< A hash of what its loops carry.
};

/// Runs tile blocks, one operation at a time. This is the reference for every other backend, so it shares
/// none of their optimisations.
class Interpreter {
 public:
  Interpreter(Context& context, Show& show)
      : context_(context), function_(context.function), show_(show), arithmetic_(function_) {}

  /// `place` is the tile block's index among those that are run. `block` may be reused from one that has
  /// ended.
  void start(Block& block, uint32_t place) const;
  Pause resume(Block& block);

 private:
  struct Stop {};

  const ir::Type& type(ir::Value value) const { return function_.type(value); }
  Tile& tile(ir::Value value) const { return block_->values[value]; }
  int64_t integer(analysis::Dimension dimension) const { return integer_of(function_, *block_, dimension); }
  void set_integer(ir::Value value, uint64_t n) const;
  void bind(std::span<const ir::Value> to, std::span<const ir::Value> from);
  void report(const Fault& fault) const { context_.findings.add(fault, block_->id); }
  void rely_on(const ir::Op& op, Use use, ir::Value value) const;

  // Control flow, in interpreter.cpp.
  std::optional<Pause::Reason> step();
  void enter(const ir::Op& op);
  bool start_iteration_of_for(const ir::Op& op, int64_t iteration) const;
  std::optional<Pause::Reason> leave(const ir::Op& terminator);
  std::optional<Pause::Reason> end_iteration_of_loop(Block::Frame& frame, const ir::Op& next);

  // The other operations, in operations.cpp.
  void execute(const ir::Op& op);
  void elementwise(const ir::Op& op, Operands operands);
  void generate(const ir::Op& op) const;
  void print(const ir::Op& op) const;
  void check_assumption(const ir::Op& op) const;
  void check_assertion(const ir::Op& op) const;
  void check_slice(const ir::Op& op) const;

  // Reductions and scans, in folds.cpp.
  void fold(const ir::Op& op);
  void combine(const ir::Op& op, std::vector<Tile>& totals, std::span<const Tile> terms);

  Context& context_;
  const ir::Function& function_;
  Show& show_;
  Block* block_ = nullptr;
  ir::ValueMap<std::optional<ir::Arithmetic>> arithmetic_;
  std::vector<Target> targets_;
  std::vector<Tile> passed_;
  uint64_t steps_ = 0;
};

}  // namespace anytile::check
