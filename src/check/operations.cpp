// The operations that neither branch nor fold.
#include "check/interpreter.h"
#include "check/mma.h"
#include "support/support.h"
#include "transform/message_format.h"

namespace anytile::check {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

void Interpreter::execute(const Op& op) {
  if (op.is_access()) return access(context_, *block_, op, targets_);
  std::array<const Tile*, 2 + ir::kMaxRank> all{};
  const std::span operands = std::span(all).first(std::min(op.operands.size(), all.size()));
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = op.operands[i] ? &tile(op.operands[i]) : nullptr;
  if (op.is_elementwise()) return elementwise(op, operands);
  switch (op.code) {
    case Opcode::Constant:
    case Opcode::Iota: return generate(op);
    case Opcode::Extract:
    case Opcode::Insert: check_slice(op); [[fallthrough]];
    case Opcode::Reshape:
    case Opcode::Broadcast:
    case Opcode::Permute:
    case Opcode::Cat: return rearrange(function_, op, operands, tile(op.result()));
    case Opcode::Pack:
    case Opcode::Unpack: return repack(function_, op, *operands[0], tile(op.result()));
    case Opcode::Print: return print(op);
    case Opcode::Assert: return check_assertion(op);
    case Opcode::MmaFScaled:
    case Opcode::MmaF:
    case Opcode::MmaI:
      multiply(function_, op, operands, context_.comparison.has_value(), tile(op.result()));
      if (context_.settings.options.nan)
        taint_not_finite(function_, op, operands, tile(op.result()), block_->causes);
      return;
    case Opcode::Reduce:
    case Opcode::Scan: return fold(op);
    case Opcode::BlockId:
    case Opcode::GridSize:
      for (size_t axis = 0; axis < 3; ++axis)
        set_integer(op.results[axis], (op.code == Opcode::BlockId ? block_->id : context_.grid)[axis]);
      return;
    case Opcode::IndexSpaceShape:
    case Opcode::TensorShape: {
      const analysis::View view = analysis::resolve_view(context_.dataflow, op.operands[0]);
      for (size_t axis = 0; axis < view.axes.size(); ++axis)
        set_integer(op.results[axis], ceil_div(integer(view.axes[axis].extent), view.axes[axis].step));
      return;
    }
    default: return;  // Views are read from their definitions, and program order satisfies every token.
  }
}

void Interpreter::elementwise(const Op& op, Operands operands) {
  std::optional<ir::Arithmetic>& arithmetic = arithmetic_[op.result()];
  if (!arithmetic) arithmetic.emplace(function_, op);
  std::array<std::span<const uint64_t>, 3> bits;
  size_t size = 0;
  for (size_t k = 0; k < operands.size(); ++k) size = std::max(size, (bits[k] = operands[k]->bits).size());
  Tile& result = tile(op.result());
  result.reset(size);
  arithmetic->apply(std::span(bits).first(operands.size()), result.bits);
  inherit(*arithmetic, operands, result);
  taint_integers(*arithmetic, operands, op.result(), result, block_->causes);
  if (context_.settings.options.nan) taint_not_finite(function_, op, operands, result, block_->causes);
  if (context_.comparison)
    bound_elementwise(op, *arithmetic, operands, context_.comparison->is_with_opencl(), result);
  if (op.code == Opcode::Assume) check_assumption(op);
  for (size_t i = 0; op.code == Opcode::IntToPtr && i < size; ++i)
    result.own_shadow(i).origin = context_.memory.origin_of(result.bits[i], result.shadow(i).origin);
}

void Interpreter::generate(const Op& op) const {
  Tile& result = tile(op.result());
  if (result.size() > 0) return;  // An earlier iteration or tile block made it.
  const ir::Integers& constants = op.attrs.integers(Attr::Values);
  const uint64_t mask = low_bits(ir::bit_width(type(op.result()).scalar()));
  result.reset(type(op.result()).size());
  for (size_t i = 0; i < result.size(); ++i)
    result.bits[i] = op.code == Opcode::Iota ? i & mask : constants[i % constants.size()];
}

void Interpreter::print(const Op& op) const {
  if (context_.comparison) return;  // The other backend prints.
  std::vector<uint64_t> elements;
  for (const Value value : op.list())
    elements.insert(elements.end(), tile(value).bits.begin(), tile(value).bits.end());
  const std::string text = transform::format_print(function_, op, elements);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void Interpreter::check_assumption(const Op& op) const {
  const ir::Type& of = type(op.result());
  const Tile& values = tile(op.result());
  const ir::Attributes& attrs = op.attrs;
  const int64_t divisor = attrs.get(Attr::DivisibleBy), every = attrs.get(Attr::Every);
  const auto along = attrs.get<size_t>(Attr::Along);
  for (size_t i = 0; i < values.size(); ++i) {
    // With `every`, the assumption covers only the first element of each group.
    if (!is_fit_for(Use::Stored, values.shadow(i)) || values.shadow(i).is_unknown() ||
        (every > 1 && along < of.rank() &&
         ir::coordinates_of(static_cast<int64_t>(i), of.shape)[along] % every != 0))
      continue;
    const int64_t value =
        sign_extend(values.bits[i], of.element.is_pointer ? 64 : ir::bit_width(of.scalar()));
    std::string promise;
    if (divisor > 1 && value % divisor != 0) promise = fmt::format("divisible by {}", divisor);
    if (attrs.has(Attr::Lower) && value < attrs.get(Attr::Lower))
      promise = fmt::format("at least {}", attrs.get(Attr::Lower));
    if (attrs.has(Attr::Upper) && value > attrs.get(Attr::Upper))
      promise = fmt::format("at most {}", attrs.get(Attr::Upper));
    if (promise.empty()) continue;
    const ir::Shape element = ir::coordinates_of(static_cast<int64_t>(i), of.shape);
    const Array* array = of.element.is_pointer ? context_.memory.find(values.shadow(i).origin) : nullptr;
    return report({Kind::Assume, &op, "an assumption is false",
                   fmt::format("{} is assumed to be {}, but is {}",
                               array ? "an address in " + array->describe() : name_element(element), promise,
                               to_string(of.element, values.bits[i])),
                   element, array ? array->name : "", "compilers rely on it, and may then give any result"});
  }
}

void Interpreter::check_assertion(const Op& op) const {
  rely_on(op, Use::Assertion, op.operands[0]);
  const std::vector<uint64_t>& holds = tile(op.operands[0]).bits;
  size_t i = 0;
  while (i < holds.size() && (holds[i] || tile(op.operands[0]).shadow(i).is_unknown())) ++i;
  if (i == holds.size()) return;
  const ir::Shape element = ir::coordinates_of(static_cast<int64_t>(i), type(op.operands[0]).shape);
  std::string detail;
  if (const Op* test = context_.dataflow.definition(op.operands[0]);
      test && test->family() == ir::Family::Compare) {
    constexpr std::array<std::string_view, 6> kSymbols{"==", "!=", "<", "<=", ">", ">="};
    const auto side = [&](size_t k) {
      return to_string(type(test->operands[k]).element, tile(test->operands[k]).at(i));
    };
    detail = fmt::format("{} {} {} is false", side(0), kSymbols[test->attrs.get(Attr::Predicate)], side(1));
  }
  report({Kind::Assert, &op, transform::describe_failed_assertion(op, element), detail, element});
  throw Stop{};
}

void Interpreter::check_slice(const Op& op) const {
  const bool is_insert = op.code == Opcode::Insert;
  const ir::Shape &whole = type(op.operands[is_insert]).shape,
                  &part = type(is_insert ? op.operands[0] : op.result()).shape;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const Value number = op.list()[axis];
    rely_on(op, Use::Address, number);
    if (tile(number).shadow(0).error > 0) context_.comparison->give_up_on(nullptr, op);
    if (tile(number).at(0) < static_cast<uint64_t>(whole[axis] / part[axis])) continue;
    report({Kind::Outside,
            &op,
            fmt::format("{} outside a tile of shape [{}]", op.name(), fmt::join(whole, ", ")),
            fmt::format("it names slice {} of {} along axis {}", integer({number}), whole[axis] / part[axis],
                        axis),
            {},
            "",
            "an index counts slices, not elements"});
    throw Stop{};
  }
}

}  // namespace anytile::check
