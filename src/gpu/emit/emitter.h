#pragma once

#include "codegen/emit/lowering.h"
#include "codegen/emit/source_writer.h"
#include "gpu/layout/warp_mma.h"

namespace anytile::gpu {

using codegen::c_type;
using codegen::Expr;
using codegen::Helper;
using codegen::ScopeKind;

/// Spells the thread IR. It decides nothing; a subclass supplies the words of its dialect.
class Emitter : public codegen::Lowering {
 public:
  Emitter(const analysis::Dataflow& dataflow, const Target& target)
      : Lowering(dataflow, target.dialect), target_(target) {}

  std::string source(std::string_view entry);

  void statement(std::string text) override { out_.line(text); }
  void open(ScopeKind kind, std::string header) override;
  void otherwise() override { out_.otherwise(); }
  void close() override { out_.close(); }

 protected:
  /// Opens the function, and declares `shared` and what else the dialect's operations rely on.
  virtual void open_kernel(std::string_view entry) = 0;
  virtual std::vector<Helper> dialect_helpers() const = 0;
  virtual Expr special(Special which) const = 0;
  /// An operation that each dialect spells in its own way.
  virtual void emit_own(const Op& op) = 0;
  /// A typed pointer to an `address`, or to a byte offset in shared memory.
  virtual Expr global_pointer(std::string_view type, const Expr& address) const {
    return fmt::format("({}*)({})", type, address);
  }
  virtual Expr shared_pointer(std::string_view type, const Expr& offset) const {
    return fmt::format("({}*)(shared + {})", type, offset);
  }
  virtual Expr non_coherent_load(const Expr& pointer) const { return "*" + pointer; }
  /// Whether loops over registers are worth unrolling.
  virtual bool unrolls() const { return true; }

  /// The text of an operand, for one place. A value with no other use is spelled out there.
  Expr use(Value value);
  /// The same, for several places.
  Expr use_often(Value value);
  /// Gives the result of `op` this text.
  void define(const Op& op, const Expr& text, bool reads_registers = false);
  bool any_reads_registers(const Op& op) const;
  /// A statement that has an effect. Values that read registers before it are worked out first.
  template <typename... Args>
  void effect(fmt::format_string<Args...> format, Args&&... args) {
    std::string text = fmt::format(format, std::forward<Args>(args)...);
    name_pending(true);
    statement(std::move(text));
  }

  /// Of the buffer and the offset that are operands `i` and `i + 1`.
  Expr offset_in_buffer(const Op& op, size_t i);
  /// Of the registers and the index that are operands `i` and `i + 1`.
  Expr register_pointer(const Op& op, size_t i) {
    return fmt::format("{} + {}", use(op.operands[i]), use(op.operands[i + 1]));
  }
  void open_register_loop(int64_t count);
  /// The parameters that every dialect has; see LaunchPlan.
  std::string common_parameters() const;
  WarpMma instruction_of(const Op& warp_mma) const;
  const Target& target() const { return target_; }

 private:
  struct Pending {
    Value value;
    bool reads_registers;
  };

  void lower_op(const Op& op) override;
  void jump(codegen::JumpKind kind) override;
  void set_location(const ir::Location& location) override { out_.set_location(location); }

  void name_pending(bool only_those_that_read);

  void emit_arithmetic(const Op& op);
  void emit_region(const ir::Block& block);
  void emit_structure(const Op& op);
  void emit_registers(const Op& op);
  void emit_access(const Op& op);
  void emit_atomic(const Op& op);

  const Target& target_;
  codegen::SourceWriter out_;
  std::vector<Pending> pending_;  ///< Values that wait for their one use, in order.
  Unroll next_loop_ = Unroll::Default;
  std::string end_of_tile_block_;
};

/// The type that moves so many bytes at once.
std::string_view word_type(int64_t bytes);

}  // namespace anytile::gpu
