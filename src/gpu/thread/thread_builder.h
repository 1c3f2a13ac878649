#pragma once

#include "gpu/ir/scalar_builder.h"

namespace anytile::gpu {

/// Also builds the thread IR's register arrays, loops over them, and buffers.
class ThreadBuilder : public ScalarBuilder {
 public:
  using ScalarBuilder::ScalarBuilder;

  /// `name` is for readers of the generated source.
  Val registers(std::string name, ir::Element element, int64_t count = 1);
  /// An array of one, for a scalar that changes.
  Val variable(std::string name, Val initial);
  Val buffer(int64_t bytes, int64_t alignment, Val pipeline = {}, ir::Attributes attrs = {});

  /// Loops over 0, step, ... below `count`. It is unrolled if its arrays could be in registers.
  void repeat(int64_t count, int64_t step, const std::function<void(Val)>& body);
  void repeat(int64_t count, int64_t step, Unroll unroll, const std::function<void(Val)>& body);
  /// Steps of one operation, between which no barrier is needed.
  void group(const Body& body);
  /// A branch that threads may take apart.
  void when(
      Val condition, const Body& body, const Body& otherwise = [] {});
  /// A branch that they all take together.
  void branch(Val condition, const Body& body);

  /// While `body` runs, loops of more than a few trips stay loops.
  void with_rolled_loops(bool are_rolled, const Body& body);

 private:
  bool are_loops_rolled_ = false;
};

Val get(Val registers, Operand index = 0);
void set(Val registers, Operand index, Val value);
inline int64_t count_of(Val registers) { return registers.type().size(); }

/// The bits of a scalar of up to 32 in the low end of an i32, and back.
Val to_word(Val value);
Val from_word(Val word, Scalar scalar);
/// Between numbers of two types, as C would. `is_signed` is for integers.
Val cast(Val value, Scalar to, bool is_signed = false);

}  // namespace anytile::gpu
