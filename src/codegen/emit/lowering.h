#pragma once

#include <functional>
#include <map>

#include "analysis/views.h"
#include "codegen/emit/prelude.h"
#include "codegen/emit/scalar.h"
#include "support/support.h"

namespace anytile::codegen {

enum class ScopeKind : uint8_t {
  Plain,   ///< Runs once, or is part of a single operation.
  Branch,  ///< The kernel's own control flow, which all threads of a block follow together.
  Loop,
};

enum class JumpKind : uint8_t { Break, Continue, NextBlock };

constexpr std::string_view jump_statement(JumpKind kind) {
  return kind == JumpKind::Break ? "break;" : kind == JumpKind::Continue ? "continue;" : "goto next_block;";
}

/// One tile of a view, in terms of variables of the generated code.
struct TileWindow {
  Expr origin;                ///< The address of its first element.
  std::vector<Expr> strides;  ///< In elements, as i64.
  std::vector<Expr> room;     ///< How many elements along each axis lie inside the view, as i32.
  Expr is_whole;
};

/// Spells control flow, views, and values of a single element, which become C variables. The CPU's subclass
/// also decides where larger tiles live and how they are computed; the thread IR of a GPU has none.
///
/// The generated code may use `block_x`, `grid_x` and so on, and jump to the label `next_block`.
class Lowering {
 public:
  Lowering(const analysis::Dataflow& dataflow, Dialect dialect);
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  virtual ~Lowering() = default;

  const ir::Type& type(ir::Value value) const { return function().type(value); }
  const ir::Function& function() const { return dataflow_.function(); }
  const analysis::Dataflow& dataflow() const { return dataflow_; }
  bool is_scalar(ir::Value value) const { return type(value).is_tile() && type(value).size() == 1; }
  const Expr& scalar(ir::Value value) const { return scalars_[value]; }
  static std::string name(ir::Value value) { return fmt::format("v{}", value.id); }
  std::string fresh(std::string_view stem) { return fmt::format("{}_{}", stem, next_name_++); }

  virtual void statement(std::string text) = 0;
  virtual void open(ScopeKind kind, std::string header) = 0;
  virtual void otherwise() = 0;
  virtual void close() = 0;

  template <typename... Args>
  void emit(fmt::format_string<Args...> format, Args&&... args) {
    statement(fmt::format(format, std::forward<Args>(args)...));
  }
  /// Names a value for the rest of the current scope.
  Expr let(std::string_view c_type, std::string_view stem, const Expr& value);
  /// Records the C type of a variable that the caller declares.
  void note_variable(const Expr& name, std::string_view c_type) { variable_types_[name] = c_type; }
  const std::map<Expr, std::string, std::less<>>& variable_types() const { return variable_types_; }
  void define_scalar(ir::Value value, const Expr& initial);
  /// The element of a constant or an iota at a row-major position.
  Expr generated_element(const ir::Op& op, const Expr& position) const;

  /// A call that does one element of an atomic access, given the element of any operand, and gives the old
  /// value.
  Expr atomic_call(const ir::Op& op, const std::function<Expr(ir::Value)>& element_of);
  /// Returns its name.
  std::string add_helper(Helper helper) {
    return std::string(helpers_.emplace_back(std::move(helper)).name());
  }
  const std::vector<Helper>& helpers() const { return helpers_; }

  /// See TileWindow::room.
  Expr room_along(const analysis::ViewAxis& axis);
  TileWindow open_window(const analysis::View& view);
  /// totals = f(first, second), by the function of a reduction or scan. `totals` may be among the inputs.
  void combine(const ir::Op& op, std::span<const Expr> first, std::span<const Expr> second,
               std::span<const Expr> totals);

 protected:
  void lower_block(const ir::Block& block);
  virtual void lower_op(const ir::Op& op);
  /// An access, or an operation that has more than one element in an operand or result.
  virtual void lower_tile_op(const ir::Op& /*op*/) {}
  virtual void jump(JumpKind kind) = 0;
  virtual void set_location(const ir::Location& location) = 0;

  /// Makes a variable for a tile that control flow will assign.
  virtual void declare_tile(ir::Value /*value*/) {}
  virtual void alias_tile(ir::Value /*value*/, ir::Value /*variable*/) {}
  /// All at once: a source may depend on any of the variables.
  virtual void assign_tiles(std::span<const analysis::Flow> /*flows*/) {}

  /// From now on `text` stands for the value.
  void name_scalar(ir::Value value, Expr text) { scalars_[value] = std::move(text); }

  /// At the top of a loop's body.
  virtual void start_iteration(const ir::Op& /*loop*/) {}

  Dialect dialect() const { return dialect_; }
  Expr dimension(analysis::Dimension dimension) const;

 private:
  /// How a variable counts as a `for` loop does.
  struct Counting {
    Expr first, goes_on, advance;
  };
  Counting counting(const ir::Op& loop, const Expr& counter) const;
  void lower_scalar_op(const ir::Op& op);
  void lower_if(const ir::Op& op);
  void lower_loop(const ir::Op& op);
  void lower_terminator(const ir::Op& op);
  void declare(std::span<const ir::Value> values);
  void assign(std::span<const ir::Value> variables, std::span<const ir::Value> sources);

  const analysis::Dataflow& dataflow_;
  Dialect dialect_;
  ir::ValueMap<Expr> scalars_;
  std::vector<const ir::Op*> loops_;
  std::vector<Helper> helpers_;
  std::map<Expr, std::string, std::less<>> variable_types_;
  int next_name_ = 0;
};

}  // namespace anytile::codegen
