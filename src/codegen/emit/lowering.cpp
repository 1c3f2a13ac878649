#include "codegen/emit/lowering.h"

#include "codegen/emit/atomics.h"
#include "support/interrupts.h"

namespace anytile::codegen {

using ir::Op;
using ir::Opcode;
using ir::Value;

Lowering::Lowering(const analysis::Dataflow& dataflow, Dialect dialect)
    : dataflow_(dataflow), dialect_(dialect), scalars_(dataflow.function()) {
  for (const Value parameter : dataflow.function().body.arguments)
    note_variable(scalars_[parameter] = name(parameter), c_type(type(parameter).element));
}

Expr Lowering::let(std::string_view c_type, std::string_view stem, const Expr& value) {
  Expr variable = fresh(stem);
  emit("const {} {} = {};", c_type, variable, value);
  note_variable(variable, c_type);
  return variable;
}

void Lowering::define_scalar(Value value, const Expr& initial) {
  emit("const {} {} = {};", c_type(type(value).element), name(value), initial);
  note_variable(scalars_[value] = name(value), c_type(type(value).element));
}

Expr Lowering::generated_element(const Op& op, const Expr& position) const {
  const ir::Scalar element = type(op.result()).scalar();
  if (op.code == Opcode::Iota)
    return narrow(element, fmt::format("({})({})", c_type({working_type(element)}), position));
  const ir::Integers& values = op.attrs.integers(ir::Attr::Values);
  return values.size() == 1 ? literal(element, values[0])
                            : fmt::format("{}[{}]", name(op.result()), position);
}

void Lowering::lower_block(const ir::Block& block) {
  for (const Op& op : block.ops) {
    check_for_interrupts();
    set_location(op.location);
    lower_op(op);
  }
}

void Lowering::lower_op(const Op& op) {
  if (op.code == Opcode::If) return lower_if(op);
  if (op.is_loop()) return lower_loop(op);
  if (op.family() == ir::Family::Terminator) return lower_terminator(op);
  if (op.code == Opcode::Constant && op.attrs.integers(ir::Attr::Values).size() > 1) {
    std::vector<Expr> values;
    for (const int64_t bits : op.attrs.integers(ir::Attr::Values))
      values.push_back(literal(type(op.result()).scalar(), bits));
    emit("const {} {}[] = {{{}}};", c_type(type(op.result()).element), name(op.result()),
         fmt::join(values, ", "));
    note_variable(name(op.result()), fmt::format("const {}*", c_type(type(op.result()).element)));
  }
  const bool is_simple = op.is_elementwise() || op.family() == ir::Family::Rearrange || op.operands.empty();
  if (op.code == Opcode::IndexSpaceShape || op.code == Opcode::TensorShape ||
      (is_simple && is_scalar(op.result())))
    return lower_scalar_op(op);
  // Tokens and views leave no code of their own.
  if (op.is_access() || type(op.result()).is_tile()) lower_tile_op(op);
}

void Lowering::lower_scalar_op(const Op& op) {
  if (op.code == Opcode::Constant || op.code == Opcode::Iota) {
    scalars_[op.result()] = generated_element(op, "0");
  } else if (op.code == Opcode::Assume || op.family() == ir::Family::Rearrange) {
    scalars_[op.result()] = scalar(op.operands[0]);
  } else if (op.code == Opcode::BlockId || op.code == Opcode::GridSize) {
    for (size_t axis = 0; axis < 3; ++axis)
      scalars_[op.results[axis]] =
          fmt::format("{}_{}", op.code == Opcode::BlockId ? "block" : "grid", "xyz"[axis]);
  } else if (op.is_elementwise()) {
    std::vector<Expr> operands;
    for (const Value operand : op.operands) operands.push_back(scalar(operand));
    define_scalar(op.result(), elementwise(dialect_, function(), op, operands));
  } else {
    const analysis::View view = analysis::resolve_view(dataflow_, op.operands[0]);
    for (size_t axis = 0; axis < view.axes.size(); ++axis)
      define_scalar(op.results[axis], fmt::format("((u64){0} + {1} - 1) / {1}",
                                                  dimension(view.axes[axis].extent), view.axes[axis].step));
  }
}

Expr Lowering::dimension(analysis::Dimension dimension) const {
  return dimension.value ? as_signed(type(dimension.value).scalar(), scalar(dimension.value))
                         : std::to_string(dimension.constant);
}

Expr Lowering::room_along(const analysis::ViewAxis& axis) {
  const auto is_wide = [&](Value value) { return type(value).scalar() == ir::Scalar::I64; };
  const bool wide = is_wide(axis.index) ||
                    (axis.extent.value ? is_wide(axis.extent.value) : axis.extent.constant > INT32_MAX);
  return let("i32", "room",
             fmt::format("at_room_i{}({}, {}, {})", wide ? 64 : 32, dimension(axis.extent),
                         dimension({axis.index}), axis.tile));
}

TileWindow Lowering::open_window(const analysis::View& view) {
  TileWindow window;
  std::vector<Expr> offsets{"0"}, fits{"1"};
  for (const analysis::ViewAxis& axis : view.axes) {
    const Expr index = dimension({axis.index});
    window.strides.push_back(axis.stride.value ? "(i64)" + dimension(axis.stride)
                                               : fmt::format("{}l", axis.stride.constant));
    window.room.push_back(room_along(axis));
    offsets.push_back(fmt::format("(u64){} * {} * {}", index, axis.tile, window.strides.back()));
    fits.push_back(fmt::format("{} == {}", window.room.back(), axis.tile));
  }
  const size_t first = view.axes.empty() ? 0 : 1;
  window.origin =
      let("address", "origin",
          fmt::format("{} + (i64)(({}) * {})", scalar(view.base),
                      fmt::join(std::span(offsets).subspan(first), " + "), ir::byte_size(view.scalar)));
  window.is_whole = fmt::format("{}", fmt::join(std::span(fits).subspan(first), " && "));
  return window;
}

Expr Lowering::atomic_call(const Op& op, const std::function<Expr(Value)>& element_of) {
  const Expr pointer = element_of(op.operands[0]);
  const Expr first = op.code == Opcode::LoadPtr ? "0" : element_of(op.operands[1]);
  const Expr second = op.code == Opcode::AtomicCas ? element_of(op.operands[2]) : "0";
  const std::string helper = add_helper(atomic_helper(dialect_, op, type(op.operands[0]).scalar()));
  return fmt::format("{}((GLOBAL u8*)({}{}), {}, {})", helper, dialect_ == Dialect::OpenCl ? "memory + " : "",
                     pointer, first, second);
}

void Lowering::combine(const Op& op, std::span<const Expr> first, std::span<const Expr> second,
                       std::span<const Expr> totals) {
  const ir::Block& body = op.body();
  open(ScopeKind::Plain, "");
  for (size_t i = 0; i < totals.size(); ++i) {
    define_scalar(body.arguments[2 * i], first[i]);
    define_scalar(body.arguments[2 * i + 1], second[i]);
  }
  for (const Op& inner : std::span(body.ops).first(body.ops.size() - 1)) lower_op(inner);
  for (size_t i = 0; i < totals.size(); ++i) emit("{} = {};", totals[i], scalar(body.ops.back().operands[i]));
  close();
}

void Lowering::declare(std::span<const Value> values) {
  for (const Value value : values) {
    if (is_scalar(value)) {
      note_variable(scalars_[value] = name(value), c_type(type(value).element));
      emit("{} {};", c_type(type(value).element), name(value));
    } else if (type(value).is_tile()) {
      declare_tile(value);
    }
  }
}

void Lowering::assign(std::span<const Value> variables, std::span<const Value> sources) {
  std::vector<analysis::Flow> tiles;
  std::vector<std::pair<Value, Expr>> pending;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (is_scalar(variables[i]))
      pending.emplace_back(variables[i], let(c_type(type(variables[i]).element), "next", scalar(sources[i])));
    else if (type(variables[i]).is_tile())
      tiles.push_back({sources[i], variables[i]});
  }
  assign_tiles(tiles);  // first, since a tile that is computed only now may read the scalars
  for (const auto& [variable, value] : pending) emit("{} = {};", scalar(variable), value);
}

void Lowering::lower_if(const Op& op) {
  declare(op.results);
  open(ScopeKind::Branch, fmt::format("if ({})", scalar(op.operands[0])));
  lower_block(op.regions[0]);
  otherwise();
  lower_block(op.regions[1]);
  close();
}

Lowering::Counting Lowering::counting(const Op& loop, const Expr& counter) const {
  const ir::Scalar integer = type(loop.operands[0]).scalar();
  const auto ordered = [&](const Expr& value) {
    return loop.attrs.flag(ir::Attr::UnsignedCompare) ? value : as_signed(integer, value);
  };
  const Expr &lower = scalar(loop.operands[0]), &upper = scalar(loop.operands[1]),
             &step = scalar(loop.operands[2]);
  const Expr goes_on = fmt::format("{} < {}", ordered(counter), ordered(upper));
  if (dataflow_.splat(loop.operands[2]) == 1) return {lower, goes_on, "++" + counter};
  // A longer step could wrap past the upper bound, so the last one is cut short.
  return {
      fmt::format("{} > 0 ? {} : {}", ordered(step), lower, upper), goes_on,
      fmt::format("{2} = ({0})({1} - {2}) > {3} ? {2} + {3} : {1}", c_type({integer}), upper, counter, step)};
}

void Lowering::lower_loop(const Op& op) {
  declare(op.carried());
  assign(op.carried(), op.list());
  if (op.code == Opcode::For) {
    const Value counter = op.body().arguments[0];
    note_variable(scalars_[counter] = name(counter), c_type(type(counter).element));
    const Counting count = counting(op, name(counter));
    open(ScopeKind::Loop, fmt::format("for ({} {} = {}; {}; {})", c_type(type(counter).element),
                                      name(counter), count.first, count.goes_on, count.advance));
  } else {
    declare(op.results);
    open(ScopeKind::Loop, "for (;;)");
  }
  loops_.push_back(&op);
  start_iteration(op);
  lower_block(op.body());
  loops_.pop_back();
  close();
  for (size_t i = 0; op.code == Opcode::For && i < op.results.size(); ++i) {
    if (is_scalar(op.results[i]))
      scalars_[op.results[i]] = scalar(op.carried()[i]);
    else if (type(op.results[i]).is_tile())
      alias_tile(op.results[i], op.carried()[i]);
  }
}

void Lowering::lower_terminator(const Op& op) {
  const Op* owner = dataflow_.owner(dataflow_.block_of(op));
  if (op.code == Opcode::Yield) {
    assign(owner->results, op.operands);
  } else if (op.code == Opcode::Continue) {
    assign(loops_.back()->carried(), op.operands);
    if (owner != loops_.back()) jump(JumpKind::Continue);
  } else if (op.code == Opcode::Break) {
    assign(loops_.back()->results, op.operands);
    jump(JumpKind::Break);
  } else if (owner) {
    jump(JumpKind::NextBlock);
  }
}

}  // namespace anytile::codegen
