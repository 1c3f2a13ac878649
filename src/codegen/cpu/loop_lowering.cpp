#include "codegen/cpu/loop_lowering.h"

#include <numeric>

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr int64_t kCacheLine = 64;
/// Computing an element this dear again is worse than storing and loading it.
constexpr int kWorthStoring = 4;

/// Index arithmetic counts as free: contiguous accesses evaluate it once for a whole run.
int cost_of(const Op& op) {
  switch (op.code) {
    case Opcode::AddF:
    case Opcode::SubF:
    case Opcode::MulF:
    case Opcode::Fma:
    case Opcode::NegF:
    case Opcode::AbsF: return 1;
    case Opcode::FToF:
    case Opcode::FToI:
    case Opcode::IToF: return 2;
    case Opcode::DivI:
    case Opcode::RemI:
    case Opcode::PowI: return kWorthStoring;
    default: return op.family() == ir::Family::Float ? kWorthStoring : 0;
  }
}

std::vector<Expr> row_major(const ir::Shape& shape) {
  std::vector<Expr> strides;
  for (const int64_t stride : ir::row_major_strides(shape)) strides.push_back(std::to_string(stride));
  return strides;
}

Expr position(const Coordinates& coordinates, const std::vector<Expr>& strides) {
  std::vector<Expr> terms;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (coordinates[axis] != "0")
      terms.push_back(strides[axis] == "1" ? coordinates[axis]
                                           : format("{} * {}", coordinates[axis], strides[axis]));
  return terms.empty() ? "0" : format("{}", fmt::join(terms, " + "));
}

}  // namespace

Expr Buffer::at(const Coordinates& coordinates) const {
  return format("{}[{}]", pointer, position(coordinates, strides));
}

LoopLowering::LoopLowering(const passes::Dataflow& dataflow, const Target& target)
    : Lowering(dataflow, Dialect::C),
      target_(target),
      effects_(dataflow.function()),
      facts_(dataflow.function()),
      buffers_(dataflow.function()),
      costs_(dataflow.function()) {}

std::string LoopLowering::lower_kernel(std::string_view entry) {
  open(ScopeKind::Plain,
       format(
           "void {}(const u64* arguments, const i64* grid, i64 first_block, i64 end_block, char* workspace)",
           entry));
  const std::vector<Value>& parameters = function().body.arguments;
  for (size_t i = 0; i < parameters.size(); ++i)
    emit("{0} {1}; __builtin_memcpy(&{1}, arguments + {2}, sizeof {1});", c_type(type(parameters[i]).element),
         name(parameters[i]), i);
  statement("const u32 grid_x = grid[0], grid_y = grid[1], grid_z = grid[2];");
  statement(
      "u32 block_x = first_block % grid_x, block_y = first_block / grid_x % grid_y, block_z = first_block / "
      "grid_x / grid_y;");
  open(ScopeKind::Loop, "for (i64 block = first_block; block < end_block; ++block)");
  open(ScopeKind::Plain, "");
  lower_block(function().body);
  close();
  out_.directive("next_block:");
  statement("if (++block_x == grid_x) { block_x = 0; if (++block_y == grid_y) { block_y = 0; ++block_z; } }");
  close();
  close();
  std::string code;
  for (const auto& [symbol, text] : functions_) code += text;
  return code + out_.text();
}

void LoopLowering::open(ScopeKind /*kind*/, std::string header) {
  out_.open(header);
  named_.emplace_back();
}

void LoopLowering::otherwise() {
  out_.otherwise();
  named_.back().clear();
}

void LoopLowering::close() {
  out_.close();
  named_.pop_back();
}

void LoopLowering::for_each(const Nest& nest, const Body& body) {
  std::vector<size_t> axes(nest.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {},
                           [&](size_t axis) { return std::pair(nest.shape[axis] > 1, axis == nest.inner); });
  Coordinates at(axes.size(), "0");
  const size_t depth = named_.size();
  for (const size_t axis : axes) {
    const Expr limit = nest.limits.empty() ? std::to_string(nest.shape[axis]) : nest.limits[axis];
    if (limit == "1") continue;
    at[axis] = fresh("i");
    // gcc would unroll a short loop and vectorise the one around it, which versions 12 and 13 get wrong for
    // selects.
    if (axis == axes.back()) out_.directive("#pragma GCC unroll 1");
    if (axis == axes.back() && nest.independent) out_.directive("#pragma GCC ivdep");
    open(ScopeKind::Plain, format("for (i64 {0} = 0; {0} < {1}; ++{0})", at[axis], limit));
  }
  if (named_.size() == depth) open(ScopeKind::Plain, "");
  body(at);
  while (named_.size() > depth) close();
}

Buffer LoopLowering::allocate(ir::Element element, const ir::Shape& shape) {
  Buffer buffer{fresh("tile"), row_major(shape)};
  emit("{0}* {1} = ({0}*)(workspace + {2});", c_type(element), buffer.pointer, workspace_bytes_);
  // The spare line keeps buffers of power-of-two sizes out of each other's cache sets.
  workspace_bytes_ += round_up(ir::size_of(shape) * element.bytes(), kCacheLine) + kCacheLine;
  return buffer;
}

void LoopLowering::fill(const Buffer& buffer, Value value) {
  for_each({type(value).shape},
           [&](const Coordinates& at) { emit("{} = {};", buffer.at(at), element(value, at)); });
}

void LoopLowering::bind(Value value, Buffer buffer) {
  if (is_scalar(value)) return define_scalar(value, buffer.pointer + "[0]");
  buffers_[value] = std::move(buffer);
  costs_[value] = 0;
}

Expr LoopLowering::element(Value value, const Coordinates& at) {
  if (is_scalar(value)) return scalar(value);
  if (const std::optional<Buffer>& buffer = buffers_[value]) return buffer->at(at);
  const auto key = std::pair(value, at);
  for (const auto& scope : named_)
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  Expr computed = compute_element(*dataflow().definition(value), at);
  return named_.back()[key] = std::move(computed);
}

Expr LoopLowering::compute_element(const Op& op, const Coordinates& at) {
  const ir::Type& result = type(op.result());
  if (op.operands.empty()) return generated_element(op, position(at, row_major(result.shape)));
  if (!op.is_elementwise()) return element(op.operands[0], source_coordinates(op, at));
  std::vector<Expr> operands;
  for (const Value operand : op.operands) operands.push_back(element(operand, at));
  return let(c_type(result.element), "t", elementwise(Dialect::C, function(), op, operands));
}

Coordinates LoopLowering::source_coordinates(const Op& op, const Coordinates& at) {
  const ir::Shape &from = type(op.operands[0]).shape, &to = type(op.result()).shape;
  const ir::Shape from_strides = ir::row_major_strides(from), to_strides = ir::row_major_strides(to);
  Coordinates source(from.size(), "0");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (op.code == Opcode::Permute) {
      source[op.attrs.integers(ir::Attr::Permutation)[axis]] = at[axis];
    } else if (from[axis] == 1) {
      continue;
    } else if (op.code == Opcode::Broadcast) {
      source[axis] = at[axis];
    } else if (op.code == Opcode::Extract) {
      source[axis] = format("(({} & {}) * {}l + {})", scalar(op.list()[axis]), from[axis] / to[axis] - 1,
                            to[axis], at[axis]);
    } else {
      source[axis] = format("(({}) / {} % {})", position(at, row_major(to)), from_strides[axis], from[axis]);
      for (size_t same = 0; same < to.size(); ++same)
        if (to[same] == from[axis] && to_strides[same] == from_strides[axis]) source[axis] = at[same];
    }
  }
  return source;
}

bool LoopLowering::is_reused(Value value) const {
  const std::vector<const Op*>& users = dataflow().users(value);
  if (users.empty()) return false;
  const bool has_one_user = std::ranges::count(users, users[0]) == std::ssize(users);
  return !has_one_user || users[0]->code == Opcode::Broadcast ||
         dataflow().loop_depth(dataflow().block_of(*users[0])) >
             dataflow().loop_depth(dataflow().block_of(value));
}

void LoopLowering::lower_tile_op(const Op& op) {
  if (op.is_atomic()) return lower_atomic(op);
  switch (op.code) {
    case Opcode::LoadView: return lower_view_load(op);
    case Opcode::StoreView: return lower_view_store(op);
    case Opcode::LoadPtr:
    case Opcode::StorePtr: return lower_pointer_access(op);
    case Opcode::Reduce:
    case Opcode::Scan: return lower_reduction(op);
    case Opcode::MmaF:
    case Opcode::MmaI: return lower_product(op);
    case Opcode::Cat: return lower_cat(op);
    default: break;
  }
  const Value result = op.result();
  if (is_scalar(result))
    return define_scalar(result, compute_element(op, Coordinates(type(result).rank(), "0")));
  int cost = cost_of(op);
  for (const Value operand : op.operands) cost += op.code == Opcode::Broadcast ? 0 : costs_[operand];
  costs_[result] = std::min(cost, kWorthStoring);
  if (cost < kWorthStoring || !is_reused(result)) return;
  Buffer buffer = allocate(type(result).element, type(result).shape);
  fill(buffer, result);
  bind(result, std::move(buffer));
}

void LoopLowering::lower_cat(const Op& op) {
  const ir::Type& result = type(op.result());
  const auto axis = op.attrs.get<size_t>(ir::Attr::Axis);
  Buffer buffer = allocate(result.element, result.shape);
  fill(buffer, op.operands[0]);
  fill({format("({} + {} * {})", buffer.pointer, result.shape[axis] / 2, buffer.strides[axis]),
        buffer.strides},
       op.operands[1]);
  bind(op.result(), std::move(buffer));
}

void LoopLowering::declare_tile(Value value) {
  const Buffer& buffer = buffers_[value].emplace(allocate(type(value).element, type(value).shape));
  const Buffer spare = allocate(type(value).element, type(value).shape);
  emit("{}* {}_spare = {};", c_type(type(value).element), buffer.pointer, spare.pointer);
}

/// Each variable has two buffers. New values go to the spare ones, and then all are swapped.
void LoopLowering::assign_tiles(std::span<const passes::Flow> flows) {
  std::vector<std::pair<std::string_view, Expr>> swaps;
  for (const passes::Flow& flow : flows) {
    const Buffer& variable = *buffers_[flow.to];
    if (buffers_[flow.from] && buffers_[flow.from]->pointer == variable.pointer) continue;
    fill({variable.pointer + "_spare", variable.strides}, flow.from);
    swaps.emplace_back(c_type(type(flow.to).element), variable.pointer);
  }
  for (const auto& [element, pointer] : swaps)
    emit("{{ {0}* old = {1}; {1} = {1}_spare; {1}_spare = old; }}", element, pointer);
}

}  // namespace anytile::codegen::cpu
