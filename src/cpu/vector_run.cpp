#include "cpu/vector_run.h"

#include <algorithm>
#include <cmath>

#include "cpu/loops.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

bool is_half(Scalar scalar) { return scalar == Scalar::F16 || scalar == Scalar::BF16; }

bool fits_a_lane(const ir::Type& type) {
  return !type.element.is_pointer &&
         (is_half(type.scalar()) ||
          contains(std::array{Scalar::F32, Scalar::I8, Scalar::I16, Scalar::I32}, type.scalar()));
}

/// Of an integer operand's magnitude, as `op` reads it.
double largest_operand(const Context& context, const Op& op, size_t operand) {
  const analysis::TileFacts& range = context.facts[op.operands[operand]];
  if (range.lowest < 0 && !op.attrs.flag(Attr::Signed))
    return std::ldexp(1, ir::bit_width(context.type(op.operands[operand]).scalar()));
  return std::max(-static_cast<double>(range.lowest), static_cast<double>(range.highest));
}

bool has_vector_form(const Context& context, const Op& op) {
  const auto fits = [&](Value value) { return fits_a_lane(context.type(value)); };
  if (!op.is_arithmetic() || !fits(op.result()) || !std::ranges::all_of(op.operands, fits) ||
      op.attrs.flag(Attr::FlushToZero))
    return false;
  const Scalar scalar = context.type(op.result()).scalar();
  if (op.code == Opcode::ShlI || op.code == Opcode::ShrI)
    return context.facts[op.operands[1]].lowest >= 0 &&
           context.facts[op.operands[1]].highest < ir::bit_width(scalar);
  if (op.code == Opcode::IToF && largest_operand(context, op, 0) > (scalar == Scalar::BF16 ? 0x1p24 : 0x1p31))
    return false;
  using enum Opcode;
  return op.rounding() == ir::Rounding::NearestEven &&
         contains(std::array{AddF, SubF, MulF, DivF, Fma, NegF, AbsF, FToF, IToF, AddI, SubI, MulI, AndI, OrI,
                             XorI, ExtI, TruncI, Assume},
                  op.code);
}

/// Whether `is_wanted` holds for a rule behind `value`, with only rules that `leads_on` between.
template <typename Wanted, typename LeadsOn>
bool has_rule(const Context& context, Value value, const Wanted& is_wanted, const LeadsOn& leads_on) {
  std::set<Value> seen;
  const std::function<bool(Value)> search = [&](Value tile) {
    const Op* op = context.tiles.rule(tile);
    return op && seen.insert(tile).second &&
           (is_wanted(*op) || (leads_on(*op) && std::ranges::any_of(op->operands, search)));
  };
  return search(value);
}

/// The C compiler does well enough with a bf16 that is only converted.
bool has_work_on_halves(const Context& context, Value value) {
  const auto is_on_halves = [&](const Op& op) {
    const Scalar result = context.type(op.result()).scalar();
    return has_vector_form(context, op) &&
           (result == Scalar::F16 || context.type(op.operands[0]).scalar() == Scalar::F16 ||
            (result == Scalar::BF16 && op.family() == ir::Family::Float));
  };
  return has_rule(context, value, is_on_halves, [&](const Op& op) {
    return has_vector_form(context, op) || op.family() == ir::Family::Rearrange;
  });
}

bool needs_the_workspace(const Context& context, Value value) {
  const auto lacks_vector_form = [&](const Op& op) {
    return op.is_elementwise() && !has_vector_form(context, op);
  };
  return has_rule(context, value, lacks_vector_form,
                  [](const Op& op) { return op.code != Opcode::Broadcast; });
}

/// The run of the operand that a run of a rearrangement is, if it is one.
std::optional<Run> source_run(const Context& context, const Op& op, const Run& run) {
  const ir::Shape &from = context.type(op.operands[0]).shape, &to = context.type(op.result()).shape;
  const std::vector<std::optional<size_t>> moved = context.tiles.moved_axes(op);
  size_t axis = op.code == Opcode::Broadcast || op.code == Opcode::Extract
                    ? run.axis
                    : std::ranges::find(moved, run.axis) - moved.begin();
  if (axis == from.size() && run.axis == last_axis(to) &&
      (from[last_axis(from)] >= run.length || context.tiles.is_flat(op.operands[0], 0)))
    axis = last_axis(from);
  if (axis == from.size()) return std::nullopt;
  return Run{context.tiles.source_coordinates(op, run.first), axis, run.length};
}

}  // namespace

bool VectorRun::is_better_for(Context& context, Value value, Scalar written) {
  const ir::Type& type = context.type(value);
  return context.target.has_avx() && type.element.is_float() && fits_a_lane(type) &&
         (written == type.scalar() || written == Scalar::F32) &&
         ((type.scalar() == Scalar::F16 && written == Scalar::F32) || has_work_on_halves(context, value));
}

bool VectorRun::computes_all_uses(const Context& context, Value value) {
  std::set<Value> seen;
  const std::function<bool(Value)> holds_for = [&](Value tile) {
    const std::vector<const Op*>& users = context.dataflow.users(tile);
    return !seen.insert(tile).second || std::ranges::all_of(users, [&](const Op* user) {
      if (context.dataflow.block_of(*user) != context.dataflow.block_of(value)) return false;
      return user->family() == ir::Family::Write
                 ? tile == analysis::accessed_tile(*user) && context.type(tile).element.is_float()
                 : has_vector_form(context, *user) && holds_for(user->result());
    });
  };
  return holds_for(value);
}

VectorRun::VectorRun(Context& context, const Run& run, Value value)
    : context_(context), length_(run.length), root_(plan(value, run)) {}

size_t VectorRun::plan(Value value, const Run& run) {
  const auto key = std::tuple(value, run.first, run.axis);
  if (const auto found = planned_.find(key); found != planned_.end()) return found->second;
  const Op* op = context_.tiles.rule(value);
  const bool moves =
      op && !op->is_elementwise() && !op->operands.empty() && context_.type(op->operands[0]).size() > 1;
  if (const std::optional<Run> source = moves ? source_run(context_, *op, run) : std::nullopt)
    return planned_[key] = plan(op->operands[0], *source);
  Node node = node_for(value, run);
  nodes_.push_back(std::move(node));
  return planned_[key] = nodes_.size() - 1;
}

VectorRun::Node VectorRun::node_for(Value value, const Run& run) {
  const ir::Type& type = context_.type(value);
  const Op* op = context_.tiles.rule(value);
  Node node{fits_a_lane(type) ? type.scalar() : Scalar::F32};
  const std::optional<uint64_t> constant = context_.dataflow.splat(value);
  if (constant || type.shape[run.axis] == 1 ||
      (op && op->code == Opcode::Broadcast && context_.type(op->operands[0]).size() == 1)) {
    const Expr element = context_.tiles.element(value, run.first);
    node.uniform = type.scalar() == Scalar::F16 && !constant
                       ? format("at_same_f16({})", element)
                       : format("at_same_{}({})", type.element.is_float() ? "floats" : "words",
                                widen(type.scalar(), element));
    node.uniform = context_.out.let(type.element.is_float() ? "at_floats" : "at_words", "same", node.uniform);
    if (const double number =
            constant && type.element.is_float() ? ir::decode_float(type.scalar(), *constant) : NAN;
        number == std::floor(number))
      node.bound = std::abs(number);
    return node;
  }
  if (op && has_vector_form(context_, *op) &&
      (has_work_on_halves(context_, value) || !needs_the_workspace(context_, value))) {
    node.op = op;
    for (const Value operand : op->operands) node.operands.push_back(plan(operand, run));
    const double first = nodes_[node.operands[0]].bound, last = nodes_[node.operands.back()].bound;
    const double bound = op->code == Opcode::IToF ? largest_operand(context_, *op, 0)
                         : op->code == Opcode::AddF || op->code == Opcode::SubF ? first + last
                         : op->code == Opcode::FToF                             ? first
                                                                                : INFINITY;
    if (type.element.is_float() && bound <= std::ldexp(2, ir::format_of(type.scalar()).fraction_bits))
      node.bound = bound;
    return node;
  }
  if (const std::optional<Buffer>& buffer = context_.tiles.buffer(value);
      buffer && buffer->strides[run.axis] == "1" && (fits_a_lane(type) || type.scalar() == Scalar::TF32)) {
    node.memory = buffer->address(run.first);
    node.ahead = buffer->ahead;
    if (type.rank() >= 2)
      node.row_stride = buffer->strides[type.rank() - (run.axis + 1 == type.rank() ? 2 : 1)];
    return node;
  }
  node.memory = context_.tiles.allocate({node.scalar}, {run.length}).pointer;
  prefetch(context_, run, value);
  repeat(context_.out, std::to_string(run.length), true, [&](const Expr& i) {
    const Expr element = context_.tiles.element(value, run.at(i));
    context_.out.emit("{}[{}] = {};", node.memory, i,
                      fits_a_lane(type) ? element : widen(type.scalar(), element));
  });
  return node;
}

/// Integers are held as their bits, with zeros above.
Expr VectorRun::arithmetic(const Node& node, std::span<const Expr> x) const {
  const Op& op = *node.op;
  const int spare = 32 - ir::bit_width(nodes_[node.operands[0]].scalar);
  const auto infix = [&](std::string_view symbol) { return format("{} {} {}", x[0], symbol, x[1]); };
  const auto wrapped = [&](const Expr& value) {
    return format("({}) & {}", value, low_bits(ir::bit_width(node.scalar)));
  };
  const Expr first =
      op.attrs.flag(Attr::Signed) ? format("((at_ints)({0} << {1}) >> {1})", x[0], spare) : x[0];
  const auto is_power_of_two = [&](Value factor) {
    const std::optional<uint64_t> bits = context_.dataflow.splat(factor);
    return bits && (*bits & low_bits(ir::format_of(node.scalar).fraction_bits)) == 0;
  };
  switch (op.code) {
    case Opcode::AddF: return infix("+");
    case Opcode::SubF: return infix("-");
    case Opcode::MulF: return infix("*");
    case Opcode::DivF: return infix("/");
    case Opcode::NegF: return format("(at_floats)((at_words){} ^ 0x80000000)", x[0]);
    case Opcode::AbsF: return format("(at_floats)((at_words){} & 0x7fffffff)", x[0]);
    case Opcode::Fma:  // Rounding twice is harmless only if the product is as short as its factors.
      return format(
          "at_{}({})",
          is_half(node.scalar) && !is_power_of_two(op.operands[0]) && !is_power_of_two(op.operands[1])
              ? format("odd_fmas_{}", ir::name_of(node.scalar))
              : "fmas",
          fmt::join(x, ", "));
    case Opcode::IToF: return format("__builtin_convertvector((at_ints){}, at_floats)", first);
    case Opcode::AddI: return wrapped(infix("+"));
    case Opcode::SubI: return wrapped(infix("-"));
    case Opcode::MulI: return wrapped(infix("*"));
    case Opcode::ShlI: return wrapped(infix("<<"));
    case Opcode::ShrI:
      return op.attrs.flag(Attr::Signed) ? wrapped(format("(at_words)({} >> (at_ints){})", first, x[1]))
                                         : infix(">>");
    case Opcode::AndI: return infix("&");
    case Opcode::OrI: return infix("|");
    case Opcode::XorI: return infix("^");
    case Opcode::ExtI:
    case Opcode::TruncI: return wrapped("(at_words)" + first);
    default:  // The rounding of a bf16 relies on a NaN's low bits being zero.
      return node.scalar == Scalar::BF16 && op.code == Opcode::FToF ? format("at_plain_nans({})", x[0])
                                                                    : x[0];
  }
}

Expr VectorRun::unrounded(size_t number, const Expr& offset, Names& names) {
  const Node& node = nodes_[number];
  if (!node.op)
    return node.memory.empty() ? node.uniform
                               : format("at_load_{}({} + {})", ir::name_of(node.scalar), node.memory, offset);
  std::vector<Expr> operands;
  for (const size_t operand : node.operands) operands.push_back(exact(operand, offset, names));
  return arithmetic(node, operands);
}

Expr VectorRun::exact(size_t number, const Expr& offset, Names& names) {
  if (const auto found = names.find(number); found != names.end()) return found->second;
  const Node& node = nodes_[number];
  const bool is_exact = !node.op || !is_half(node.scalar) || std::isfinite(node.bound) ||
                        contains(std::array{Opcode::NegF, Opcode::AbsF, Opcode::Assume}, node.op->code);
  const Expr value = unrounded(number, offset, names);
  return names[number] =
             context_.out.let(ir::is_float(node.scalar) ? "at_floats" : "at_words", "lanes",
                              is_exact ? value : format("at_round_{}({})", ir::name_of(node.scalar), value));
}

Expr VectorRun::vector_at(const Expr& offset) {
  Names names;
  return exact(root_, offset, names);
}

void VectorRun::compute_once() {
  if (!nodes_[root_].op) return;
  Node stored{Scalar::F32};
  stored.memory = context_.tiles.allocate({Scalar::F32}, {length_}).pointer;
  write(stored.memory, Scalar::F32);
  nodes_.push_back(std::move(stored));
  root_ = nodes_.size() - 1;
}

void VectorRun::prefetch_at(const Expr& offset, int64_t count, int64_t rows) {
  constexpr int64_t kLongRow =
      1024;  // In bytes. After such a row the next rows are needed, and otherwise the next tile.
  for (const Node& node : nodes_) {
    const bool is_long = length_ * ir::byte_size(node.scalar) >= kLongRow && !node.row_stride.empty();
    for (int64_t i = 0; !node.ahead.empty() && i < count; i += kCacheLine / ir::byte_size(node.scalar))
      context_.out.emit("at_prefetch({} + {} + {} + {});", node.memory, offset, i,
                        is_long ? format("{} * {}", rows, node.row_stride) : node.ahead);
  }
}

void VectorRun::write(const Expr& to, Scalar as) {
  // Each rounding makes a long wait, so several vectors take each step together.
  const int64_t lanes = context_.lanes(),
                together = std::min<int64_t>(length_ / lanes, nodes_.size() > 2 ? 4 : 1);
  repeat(context_.out, std::to_string(length_ / lanes / together), false, [&](const Expr& step) {
    const auto offset = [&](int64_t i) { return format("({} * {} + {}) * {}", step, together, i, lanes); };
    std::vector<Names> names(together);
    for (size_t node = 0; node < root_; ++node)
      for (int64_t i = 0; i < together; ++i) exact(node, offset(i), names[i]);
    for (int64_t i = 0; i < together; ++i)
      context_.out.emit(
          "at_store_{}({} + {}, {});", ir::name_of(as), to, offset(i),
          as == Scalar::F32 ? exact(root_, offset(i), names[i]) : unrounded(root_, offset(i), names[i]));
  });
}

}  // namespace anytile::codegen::cpu
