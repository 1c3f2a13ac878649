// MMAs: both operands are packed, and a microkernel multiplies them, unless there are so few rows that they
// are multiplied directly.
#pragma once

#include "cpu/context.h"
#include "cpu/microkernel.h"
#include "cpu/operand_reuse.h"

namespace anytile::codegen::cpu {

class Mmas {
 public:
  explicit Mmas(Context& context)
      : context_(context), out_(context.out), reuse_(plan_operand_reuse(context.dataflow, context.effects)) {}

  void lower(const ir::Op& op);
  /// Where a `for` loop only accumulates an MMA, the operands of several iterations are queued and multiplied
  /// in one call, which loads and stores the accumulator only once. `emit_loop` lowers the loop itself.
  void around_loop(const ir::Op& loop, const std::function<void()>& emit_loop);

  const OperandReuse& reuse() const { return reuse_; }
  /// AMX's tile registers, which the entry function must configure.
  bool uses_tiles() const { return uses_tiles_; }

 private:
  /// Pairs of packed (A, B) operands that wait for one call of the microkernel.
  struct Queue {
    Expr a_operands, b_operands, count;
    int64_t capacity = 1;
    std::array<Expr, 2> wanted = {};
    Expr flush = {};  ///< The statement that multiplies them.
    /// A float accumulation over a long K is cut into runs of flushes, whose totals are added up in
    /// `earlier`.
    Expr flushes = {}, earlier = {};
    Expr finish = {};  ///< The statement that adds `earlier` to the accumulator after the loop.
  };

  Queue declare_queue(int64_t capacity);
  std::array<Expr, 2> wanted_part(ir::Value accumulator);
  Expr end_of_run(Queue& queue, const Microkernel& kernel, int64_t pairs, const Expr& accumulator);
  void multiply_packed(const ir::Op& op, Microkernel kernel, const Buffer& accumulator);

  Context& context_;
  Code& out_;
  const OperandReuse reuse_;
  std::map<const ir::Op*, Queue> queues_;
  bool uses_tiles_ = false;
};

}  // namespace anytile::codegen::cpu
