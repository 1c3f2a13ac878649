#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// An element that costs this much is cheaper to store and load than to rematerialise.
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

}  // namespace

LoopLowering::LoopLowering(const analysis::Dataflow& dataflow, const Target& target, Inspector* inspector)
    : Lowering(dataflow, Dialect::C),
      target_(target),
      inspector_(inspector),
      effects_(dataflow.function()),
      facts_(dataflow.function()),
      reuse_(plan_operand_reuse(dataflow, effects_)),
      raster_groups_(choose_raster_groups()),
      strips_(find_strips(dataflow)),
      keeps_order_(is_all_in_one_order()),
      out_(1),
      declarations_(1),
      buffers_(dataflow.function()),
      costs_(dataflow.function()),
      fastest_(dataflow.function()) {}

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

Buffer LoopLowering::allocate(ir::Element element, const ir::Shape& shape) {
  return {reserve("tile", c_type(element), ir::size_of(shape) * element.bytes()), strides_of(shape)};
}

Buffer LoopLowering::allocate_for(Value value) {
  ir::Shape shape = type(value).shape;
  if (!strip_ || !strip_->private_results.contains(value)) return allocate(type(value).element, shape);
  shape[0] = strip_->height;
  Buffer rows = allocate(type(value).element, shape);
  rows.pointer = format("({} - {} * {})", rows.pointer, first_row_, rows.strides[0]);
  return rows;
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
  if (op.operands.empty()) return generated_element(op, position(at, strides_of(result.shape)));
  if (!op.is_elementwise()) return element(op.operands[0], source_coordinates(op, at));
  std::vector<Expr> operands;
  for (const Value operand : op.operands) operands.push_back(element(operand, at));
  return let(c_type(result.element), "t", elementwise(Dialect::C, function(), op, operands));
}

Coordinates LoopLowering::source_coordinates(const Op& op, const Coordinates& at) const {
  const ir::Shape &from = type(op.operands[0]).shape, &to = type(op.result()).shape;
  const std::vector<std::optional<size_t>> moved = moved_axes(op);
  Coordinates source(from.size(), "0");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    if (op.code == Opcode::Broadcast)
      source[axis] = at[axis];
    else if (op.code == Opcode::Extract)
      source[axis] = format("(({} & {}) * {}l + {})", scalar(op.list()[axis]), from[axis] / to[axis] - 1,
                            to[axis], at[axis]);
    else if (moved[axis])
      source[axis] = at[*moved[axis]];
    else
      source[axis] = format("(({}) / {} % {})", position(at, strides_of(to)),
                            ir::row_major_strides(from)[axis], from[axis]);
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

void LoopLowering::lower_op(const Op& op) {
  const auto strip =
      std::ranges::find_if(strips_, [&](const Strip& each) { return contains(each.ops, &op); });
  if (strip != strips_.end()) return &op == strip->ops.back() ? lower_strip(*strip) : void();
  if (op.is_loop()) polls_.before_loop(op);
  if (op.code == Opcode::For) return lower_mma_loop(op);
  Lowering::lower_op(op);
}

void LoopLowering::lower_strip(const Strip& strip) {
  first_row_ = fresh("row");
  open(ScopeKind::Plain,
       format("for (i64 {0} = 0; {0} < {1}; {0} += {2})", first_row_, strip.rows, strip.height));
  strip_ = &strip;
  for (const Op* op : strip.ops) {
    set_location(op->location);
    lower_tile_op(*op);
  }
  strip_ = nullptr;
  close();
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
    case Opcode::MmaI: return lower_mma(op);
    case Opcode::Cat: return lower_cat(op);
    default: return lower_rule(op);
  }
}

void LoopLowering::lower_rule(const Op& op) {
  const Value result = op.result();
  if (is_scalar(result))
    return define_scalar(result, compute_element(op, Coordinates(type(result).rank(), "0")));
  int cost = cost_of(op);
  for (const Value operand : op.operands) cost += op.code == Opcode::Broadcast ? 0 : costs_[operand];
  costs_[result] = std::min(cost, kWorthStoring);
  fastest_[result] = inherited_axis(op);
  if (std::optional<Buffer> buffer = rearranged_buffer(op)) bind(result, std::move(*buffer));
  settle_order(result);
  const bool widens_in_bulk = converts_in_bulk(op) && type(result).scalar() == ir::Scalar::F32;
  if (buffers_[result] || !(widens_in_bulk || (cost >= kWorthStoring && is_reused(result)))) return;
  Buffer buffer = allocate_for(result);
  if (!strip_ && fastest_[result]) buffer.strides = strides_of(type(result).shape, fastest_[result]);
  buffer.is_own = buffer.is_row_major(type(result).shape);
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

/// A loop-carried tile has two buffers, so that all such tiles can be assigned at once. The result of a
/// branch needs only the spare one.
void LoopLowering::declare_tile(Value value) {
  const ir::Type& tile = type(value);
  const Op* definition = dataflow().definition(value);
  const bool is_of_branch = definition && definition->code == Opcode::If;
  const Buffer spare = allocate(tile.element, tile.shape);
  buffers_[value] = {name(value), spare.strides, !is_of_branch};
  emit("{0} *{1} = {2}, *{1}_spare = {3};", c_type(tile.element), name(value),
       is_of_branch ? "0" : allocate(tile.element, tile.shape).pointer, spare.pointer);
}

void LoopLowering::assign_tiles(std::span<const analysis::Flow> flows) {
  std::vector<std::string> switches;
  for (const analysis::Flow& flow : flows) {
    const Buffer& variable = *buffers_[flow.to];
    const std::optional<Buffer>& source = buffers_[flow.from];
    const bool lies_alike = source && source->is_row_major(type(flow.to).shape);
    if (lies_alike && source->pointer == variable.pointer) continue;
    const Expr spare = variable.pointer + "_spare";
    // A tile that a branch yields is unchanged until the branch runs again, so the result can point to it.
    const bool borrows = lies_alike && !variable.is_own;
    if (!borrows) fill({spare, variable.strides}, flow.from);
    const std::string_view element = c_type(type(flow.to).element);
    switches.push_back(
        variable.is_own
            ? format("{{ {0}* old = {1}; {1} = {2}; {2} = old; }}", element, variable.pointer, spare)
            : format("{} = ({}*){};", variable.pointer, element, borrows ? source->pointer : spare));
  }
  for (std::string& text : switches) statement(std::move(text));
}

}  // namespace anytile::codegen::cpu
