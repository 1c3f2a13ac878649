// Compares what `check` left in memory with what another backend did, by the bounds of `tolerance.h`.
#pragma once

#include "check/findings.h"
#include "check/memory.h"
#include "check/tolerance.h"

namespace anytile::check {

/// Another backend, which runs the same launch on another copy of the arrays.
struct Rival {
  std::string name;
  /// Runs the launch, and returns the offset in bytes from `check`'s copy of the arrays to its own.
  std::function<int64_t()> run;
};

class Comparison {
 public:
  Comparison(const ir::Function& function, Rival rival) : function_(function), rival_(std::move(rival)) {}

  bool is_with_opencl() const { return rival_.name == "opencl"; }

  void note_store(int64_t key, const ir::Op& op, uint32_t block, double error);
  void note_update(int64_t key, const ir::Op& op, uint32_t block, uint64_t old, uint64_t operand,
                   double error);
  double error_of_load(int64_t key, uint32_t block);
  /// Stops comparing this array, or all if it is null: an inexact value at `op` may make the rival write to
  /// other elements.
  void give_up_on(const Array* array, const ir::Op& op) { given_up_.emplace(array, &op); }

  /// `is_whole` says whether every block ran to its end.
  void finish(const Memory& memory, const ChosenBlocks& blocks, bool is_whole, Findings& findings) const;

 private:
  /// The last write to an element.
  struct Written {
    const ir::Op* op = nullptr;
    uint32_t block = 0;
    double error = 0;
    Terms terms = {};  ///< What atomics added to it, in any order.
  };

  double bound_of(const Written& written) const;
  void compare(const Array& array, int64_t shift, const ChosenBlocks& blocks, bool is_whole,
               Findings& findings) const;

  const ir::Function& function_;
  Rival rival_;
  ByKey<Written> written_;
  std::map<const Array*, const ir::Op*> given_up_;
};

}  // namespace anytile::check
