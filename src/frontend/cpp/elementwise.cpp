#include "frontend/cpp/recorder.h"

namespace anytile::detail {
namespace {

using ir::Attr;
using ir::Opcode;
using language::attribute;
using language::make;
using language::number;
using language::refuse;
using language::scalar_of;

struct Spelling {
  Opcode for_floats;
  Opcode for_integers = for_floats;
};

Spelling spelling_of(Function function) {
  switch (function) {
    case Function::Add: return {Opcode::AddF, Opcode::AddI};
    case Function::Subtract: return {Opcode::SubF, Opcode::SubI};
    case Function::Multiply: return {Opcode::MulF, Opcode::MulI};
    case Function::Divide:
    case Function::FloorDivide:
    case Function::CeilDivide: return {Opcode::DivF, Opcode::DivI};
    case Function::Remainder:
    case Function::Modulo: return {Opcode::RemF, Opcode::RemI};
    case Function::Maximum: return {Opcode::MaxF, Opcode::MaxI};
    case Function::Minimum: return {Opcode::MinF, Opcode::MinI};
    case Function::Negate: return {Opcode::NegF, Opcode::NegI};
    case Function::Abs: return {Opcode::AbsF, Opcode::AbsI};
    case Function::And: return {Opcode::AndI};
    case Function::Or: return {Opcode::OrI};
    case Function::Xor:
    case Function::Not: return {Opcode::XorI};
    case Function::ShiftLeft: return {Opcode::ShlI};
    case Function::ShiftRight: return {Opcode::ShrI};
    case Function::Fma: return {Opcode::Fma};
    case Function::Pow: return {Opcode::Pow};
    case Function::Atan2: return {Opcode::Atan2};
    case Function::Sqrt: return {Opcode::Sqrt};
    case Function::Rsqrt: return {Opcode::Rsqrt};
    case Function::Exp: return {Opcode::Exp};
    case Function::Exp2: return {Opcode::Exp2};
    case Function::Log: return {Opcode::Log};
    case Function::Log2: return {Opcode::Log2};
    case Function::Sin: return {Opcode::Sin};
    case Function::Cos: return {Opcode::Cos};
    case Function::Tan: return {Opcode::Tan};
    case Function::Sinh: return {Opcode::Sinh};
    case Function::Cosh: return {Opcode::Cosh};
    case Function::Tanh: return {Opcode::Tanh};
    case Function::Erf: return {Opcode::Erf};
    case Function::Floor: return {Opcode::Floor};
    case Function::Ceil: return {Opcode::Ceil};
    default: return {Opcode::CmpF, Opcode::CmpI};
  }
}

int64_t attribute_of(Rounding rounding) {
  constexpr std::array kModes{ir::Rounding::NearestEven, ir::Rounding::Zero,        ir::Rounding::Down,
                              ir::Rounding::Up,          ir::Rounding::NearestAway, ir::Rounding::Approx};
  return attribute(kModes.at(static_cast<size_t>(rounding)));
}

ir::Attributes attributes_for(Function function, Opcode code, DType type, const Maths& options) {
  const ir::OpInfo& operation = ir::info(code);
  const bool rounds_any_way =
      operation.accepts(Attr::Rounding) && code != Opcode::Exp && code != Opcode::Tanh && is_float(type);
  const bool approximates = type == DType::Float32 && (code == Opcode::DivF || code == Opcode::Sqrt ||
                                                       code == Opcode::Exp || code == Opcode::Tanh);
  const bool rounds = options.rounding == Rounding::NearestEven ||
                      (options.rounding == Rounding::Approximate
                           ? approximates
                           : rounds_any_way && options.rounding != Rounding::NearestAway);
  const auto require = [&](bool holds, std::string_view option) {
    if (!holds) refuse("{} on {} does not take {}", operation.name, language::name_of(type), option);
  };
  require(rounds, "this rounding");
  require(!options.flush_to_zero || (operation.accepts(Attr::FlushToZero) && type == DType::Float32),
          "flush_to_zero");
  require(!options.propagate_nan || function == Function::Maximum || function == Function::Minimum,
          "propagate_nan");

  ir::Attributes attrs;
  const auto set = [&](Attr attr, int64_t value) {
    if (value != 0 && operation.accepts(attr)) attrs.set(attr, value);
  };
  set(Attr::Signed, is_signed(type));
  set(Attr::FlushToZero, options.flush_to_zero);
  set(Attr::PropagateNaN, options.propagate_nan);
  set(Attr::Predicate, attribute(function));
  set(Attr::Ordered, function != Function::NotEqual);
  if (code == Opcode::DivI)
    set(Attr::Rounding,
        attribute_of(function == Function::CeilDivide                       ? Rounding::Up
                     : function == Function::FloorDivide && is_signed(type) ? Rounding::Down
                                                                            : Rounding::Zero));
  else if (!rounds_any_way && options.rounding == Rounding::NearestEven)
    set(Attr::Rounding, attribute(ir::Rounding::Full));
  else
    set(Attr::Rounding, attribute_of(options.rounding));
  return attrs;
}

/// Corrects a truncated remainder to have the divisor's sign, as Python's % does.
Value floored(Value remainder, Value divisor) {
  const Value zero = number(divisor.type, 0), is_negative = apply(Function::Less, {divisor, zero});
  const Value differs = apply(Function::Xor, {apply(Function::Less, {remainder, zero}), is_negative});
  const Value signed_zero =
      is_float(divisor.type) ? select(is_negative, number(divisor.type, -0.0), zero) : zero;
  return select(apply(Function::Equal, {remainder, zero}), signed_zero,
                select(differs, apply(Function::Add, {remainder, divisor}), remainder));
}

Values broadcast_together(Values values) {
  const Extents shape = language::common_shape(values);
  for (Value& value : values) value = broadcast(value, shape);
  return values;
}

}  // namespace

Value constant(DType type, std::span<const Number> numbers) {
  const Extents shape = numbers.size() == 1 ? Extents{} : Extents{std::ssize(numbers)};
  language::check_shape(shape);
  ir::Integers values;
  for (const Number& value : numbers) {
    const std::optional<uint64_t> bits = language::bits_of(value, type);
    if (!bits)
      refuse("{} does not fit in {}; convert the tile that it meets to a wider type",
             language::to_string(value), language::name_of(type));
    values.push_back(static_cast<int64_t>(*bits));
  }
  return make(Opcode::Constant, {}, type, shape, {{Attr::Values, std::move(values)}});
}

Value convert(Value x, DType type, Rounding rounding) {
  const bool is_between_floats = is_float(x.type) && is_float(type);
  if (rounding == Rounding::Approximate || (rounding != Rounding::NearestEven && !is_between_floats))
    refuse("a conversion from {} to {} does not take this rounding", language::name_of(x.type),
           language::name_of(type));
  if (x.type == type) return x;
  const auto by = [&](Opcode code, ir::Attributes attrs) {
    return make(code, {x}, type, shape_of(x), std::move(attrs));
  };
  if (is_between_floats) return by(Opcode::FToF, {{Attr::Rounding, attribute_of(rounding)}});
  if (!has_arithmetic(x.type) || !has_arithmetic(type)) return convert(convert(x, DType::Float32), type);
  if (type == DType::Bool) return apply(Function::NotEqual, {x, number(x.type, 0)});
  if (is_float(x.type))
    return by(Opcode::FToI,
              {{Attr::Signed, is_signed(type)}, {Attr::Rounding, attribute(ir::Rounding::IntegerToZero)}});
  if (is_float(type)) return by(Opcode::IToF, {{Attr::Signed, is_signed(x.type)}});
  const int growth = ir::bit_width(scalar_of(type)) - ir::bit_width(scalar_of(x.type));
  if (growth == 0) return {x.id, x.recording, type};
  return growth < 0 ? by(Opcode::TruncI, {}) : by(Opcode::ExtI, {{Attr::Signed, is_signed(x.type)}});
}

Value bitcast(Value x, DType type) {
  if (ir::bit_width(scalar_of(type)) != ir::bit_width(scalar_of(x.type)))
    refuse("{} and {} have different numbers of bits", language::name_of(x.type), language::name_of(type));
  return make(Opcode::Bitcast, {x}, type, shape_of(x));
}

Value apply(Function function, const Values& operands, const Maths& options) {
  const DType type = operands[0].type;
  const bool is_unsigned = !is_float(type) && !is_signed(type);
  if (function == Function::Abs && is_unsigned) return operands[0];
  Values all = operands;
  if (function == Function::Not)
    all.push_back(number(type, is_signed(type) ? Number(-1) : low_bits(ir::bit_width(scalar_of(type)))));
  all = broadcast_together(std::move(all));
  const Opcode code = is_float(type) ? spelling_of(function).for_floats : spelling_of(function).for_integers;
  const Value result = make(code, all, ir::info(code).family == ir::Family::Compare ? DType::Bool : type,
                            shape_of(all[0]), attributes_for(function, code, type, options));
  if (function == Function::FloorDivide && is_float(type)) return apply(Function::Floor, {result});
  return function == Function::Modulo && !is_unsigned ? floored(result, operands[1]) : result;
}

Value select(Value condition, Value x, Value y) {
  const Values all = broadcast_together({condition, x, y});
  return make(Opcode::Select, all, x.type, shape_of(all[0]));
}

Value assume_divisible(Value x, int64_t divisor) {
  if (divisor < 1) refuse("the divisor is {}; it must be positive", divisor);
  // Tile IR takes only powers of two, and no other divisor could widen an access.
  return make(Opcode::Assume, {x}, x.type, {}, {{Attr::DivisibleBy, divisor & -divisor}});
}

}  // namespace anytile::detail

namespace anytile::language {

Value number(DType type, const detail::Number& value) { return detail::constant(type, {&value, 1}); }

}  // namespace anytile::language
