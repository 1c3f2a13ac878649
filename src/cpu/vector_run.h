// Computes a run of a tile in explicit vectors of 32-bit lanes. The C compiler cannot use F16C in a loop that
// it vectorises, and would pack and unpack a narrow type between every two steps. Here each value stays wide,
// and is rounded in place.
//
// Only plain arithmetic is done this way. Any other operand is first written to the workspace by an ordinary
// loop.
#pragma once

#include "cpu/context.h"

namespace anytile::codegen::cpu {

class VectorRun {
 public:
  /// Whether to write `value` as `written` this way, rather than leave it to the C compiler.
  static bool is_better_for(Context& context, ir::Value value, ir::Scalar written);

  /// Whether only such arithmetic lies between `value` and the stores and MMAs that it goes to.
  static bool computes_all_uses(const Context& context, ir::Value value);

  /// Emits what must come before the loop. `value` holds floats of up to 32 bits, and the run fills whole
  /// vectors.
  VectorRun(Context& context, const Run& run, ir::Value value);

  /// The `at_floats` that starts so many elements into the run.
  Expr vector_at(const Expr& offset);
  /// Computes the run now, unless it only has to be loaded, so that `vector_at` is cheap to repeat.
  void compute_once();
  /// Asks for `count` elements of each array, from what is needed next, where `rows` are worked on at once.
  void prefetch_at(const Expr& offset, int64_t count, int64_t rows);
  void write(const Expr& to, ir::Scalar as);

 private:
  struct Node {
    ir::Scalar scalar;
    const ir::Op* op =
        nullptr;  ///< It is computed from `operands`; or else read from `memory`; or else `uniform`.
    std::vector<size_t> operands = {};
    Expr memory = {}, uniform = {};
    Expr ahead = {}, row_stride = {};  ///< Of an array.
    double bound = INFINITY;           ///< Of its magnitude, if it is a whole number.
  };
  /// The names that each node's vector has in the current scope.
  using Names = std::map<size_t, Expr>;

  size_t plan(ir::Value value, const Run& run);
  Node node_for(ir::Value value, const Run& run);
  Expr exact(size_t number, const Expr& offset, Names& names);
  Expr unrounded(size_t number, const Expr& offset, Names& names);
  Expr arithmetic(const Node& node, std::span<const Expr> x) const;

  Context& context_;
  int64_t length_;
  std::vector<Node> nodes_;  ///< Each after its operands.
  std::map<std::tuple<ir::Value, Coordinates, size_t>, size_t> planned_;
  size_t root_;
};

}  // namespace anytile::codegen::cpu
