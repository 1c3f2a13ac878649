#include "codegen/emit/scalar.h"

#include <cmath>

#include "support/support.h"

namespace anytile::codegen {
namespace {

using fmt::format;
using ir::Attr;
using ir::Opcode;
using ir::Rounding;
using ir::Scalar;

constexpr std::array<std::string_view, 6> kComparisons{"==", "!=", "<", "<=", ">", ">="};

bool is_narrow_float(Scalar scalar) {
  return ir::is_float(scalar) && scalar != Scalar::F32 && scalar != Scalar::F64;
}

Expr decode(Scalar scalar, const Expr& bits) {
  if (scalar == Scalar::F8E8M0FNU) return format("at_from_scale({})", bits);
  const ir::FloatFormat& f = ir::format_of(scalar);
  return format("at_decode({}, {}, {}, {}, {})", bits, f.exponent_bits, f.fraction_bits, f.largest,
                f.infinity);
}

Expr encode(Scalar scalar, const Expr& value, Rounding rounding) {
  const ir::FloatFormat& f = ir::format_of(scalar);
  const Expr arguments = format("{}, {}, {}, {}, {}, {}", value, f.exponent_bits, f.fraction_bits, f.largest,
                                f.saturates ? f.largest : f.infinity, f.nan);
  const Expr bits =
      rounding == Rounding::NearestEven && f.has_sign
          ? format("at_encode_nearest({})", arguments)
          : format("at_encode({}, {:d}, {})", arguments, f.has_sign, static_cast<int>(rounding));
  return scalar == Scalar::TF32 ? format("at_float32({} << 13)", bits)
                                : format("({}){}", c_type({scalar}), bits);
}

Expr integer_division(const ir::Op& op, Scalar scalar, const Expr& a, const Expr& b) {
  const auto rounding = op.attrs.get<Rounding>(Attr::Rounding);
  const bool is_signed = op.attrs.flag(Attr::Signed);
  const char* kind = op.code == Opcode::RemI                   ? "remainder"
                     : rounding == Rounding::Up                ? "ceil_divide"
                     : rounding == Rounding::Down && is_signed ? "floor_divide"
                                                               : "divide";
  return format("at_{}_{}{}({}, {})", kind, is_signed ? 'i' : 'u', ir::bit_width(working_type(scalar)), a, b);
}

Expr integer_arithmetic(const ir::Op& op, Scalar scalar, std::span<const Expr> operands) {
  const bool is_signed = op.attrs.flag(Attr::Signed);
  const int width = ir::bit_width(scalar);
  const Expr a = widen(scalar, operands.front()), b = widen(scalar, operands.back());
  const Expr x = is_signed ? as_signed(scalar, operands.front()) : a,
             y = is_signed ? as_signed(scalar, operands.back()) : b;
  const auto infix = [&](std::string_view symbol) { return format("{} {} {}", a, symbol, b); };
  switch (op.code) {
    case Opcode::AddI: return infix("+");
    case Opcode::SubI: return infix("-");
    case Opcode::MulI: return infix("*");
    case Opcode::AndI: return infix("&");
    case Opcode::OrI: return infix("|");
    case Opcode::XorI: return infix("^");
    case Opcode::NegI: return format("0 - {}", a);
    case Opcode::AbsI: return format("{0} < 0 ? 0 - {1} : {1}", as_signed(scalar, operands[0]), a);
    case Opcode::MaxI: return format("{} < {} ? {} : {}", x, y, b, a);
    case Opcode::MinI: return format("{} < {} ? {} : {}", x, y, a, b);
    case Opcode::MulHiI:
      return width == 64 ? format("at_multiply_high({}, {})", a, b)
                         : format("(u32)((u64){} * {} >> {})", a, b, width);
    case Opcode::ShlI: return format("{1} < {2} ? {0} << {1} : 0", a, b, width);
    case Opcode::ShrI:
      return is_signed ? format("{0} >> ({1} < {2} ? {1} : {3})", x, b, width, width - 1)
                       : format("{1} < {2} ? {0} >> {1} : 0", a, b, width);
    case Opcode::CmpI: return format("{} {} {}", x, kComparisons[op.attrs.get(Attr::Predicate)], y);
    default: return integer_division(op, scalar, x, y);
  }
}

Expr float_comparison(const ir::Op& op, const Expr& a, const Expr& b) {
  constexpr std::array<std::string_view, 6> kOpposites{"!=", "==", ">=", ">", "<=", "<"};
  const auto predicate = op.attrs.get<ir::Predicate>(Attr::Predicate);
  const bool ordered = op.attrs.flag(Attr::Ordered);
  Expr differ = format("(({0} < {1}) | ({0} > {1}))", a, b);
  if (predicate == ir::Predicate::NotEqual && ordered) return differ;
  if (predicate == ir::Predicate::Equal && !ordered) return "!" + differ;
  const auto index = static_cast<size_t>(predicate);
  return ordered ? format("{} {} {}", a, kComparisons[index], b)
                 : format("!({} {} {})", a, kOpposites[index], b);
}

Expr library_call(Dialect dialect, std::string_view name, Scalar working, std::span<const Expr> arguments) {
  constexpr std::array<std::string_view, 5> kAmdInstructions{"fabs", "fma", "sqrt", "floor", "ceil"};
  if (dialect == Dialect::Hip && !contains(kAmdInstructions, name))
    return format("at_{}_{}({})", name, ir::name_of(working), fmt::join(arguments, ", "));
  const bool has_suffix = working == Scalar::F32 && dialect != Dialect::OpenCl;
  return format("{}{}{}({})", dialect == Dialect::C || dialect == Dialect::Hip ? "__builtin_" : "", name,
                has_suffix ? "f" : "", fmt::join(arguments, ", "));
}

/// In the working type. It has twice the precision of the narrow types, so rounding twice is harmless.
Expr float_arithmetic(Dialect dialect, const ir::Op& op, Scalar scalar, std::span<const Expr> x) {
  const Scalar working = working_type(scalar);
  const auto call = [&](std::string_view name) { return library_call(dialect, name, working, x); };
  const auto helper = [&](std::string_view name) {
    return format("at_{}_{}({})", name, ir::name_of(working), fmt::join(x, ", "));
  };
  const bool approximate = working == Scalar::F32 && dialect == Dialect::Cuda &&
                           op.attrs.get<Rounding>(Attr::Rounding) == Rounding::Approx;
  constexpr std::array kInlineOnCpus{Opcode::Exp,  Opcode::Exp2, Opcode::Log,  Opcode::Log2,
                                     Opcode::Tanh, Opcode::Erf,  Opcode::Sin,  Opcode::Cos,
                                     Opcode::Tan,  Opcode::Sinh, Opcode::Cosh, Opcode::Pow};
  if (dialect == Dialect::C && working == Scalar::F32 && contains(kInlineOnCpus, op.code))
    return helper(op.name());
  switch (op.code) {
    case Opcode::AddF: return format("{} + {}", x[0], x[1]);
    case Opcode::SubF: return format("{} - {}", x[0], x[1]);
    case Opcode::MulF: return format("{} * {}", x[0], x[1]);
    case Opcode::DivF: return approximate ? call("__fdivide") : format("{} / {}", x[0], x[1]);
    case Opcode::NegF:  // On the bits, because gcc folds a minus into an fma, which loses the sign of a zero.
      if (dialect != Dialect::C) return format("-{}", x[0]);
      return format("at_float{0}(at_bits{0}({1}) ^ (u{0})1 << {2})", ir::bit_width(working), x[0],
                    ir::bit_width(working) - 1);
    case Opcode::AbsF: return call("fabs");
    case Opcode::RemF: return call("fmod");
    case Opcode::Fma: return is_narrow_float(scalar) ? helper("odd_fma") : call("fma");
    case Opcode::MaxF: return helper(op.attrs.flag(Attr::PropagateNaN) ? "max_or_nan" : "max");
    case Opcode::MinF: return helper(op.attrs.flag(Attr::PropagateNaN) ? "min_or_nan" : "min");
    case Opcode::Rsqrt: return dialect == Dialect::C ? "1 / " + call("sqrt") : call("rsqrt");
    case Opcode::Exp: return call(approximate ? "__exp" : "exp");
    default: return call(op.name());
  }
}

/// Rounding in one direction twice is the same as doing it once, so f64 serves for any type.
Expr directed_arithmetic(Dialect dialect, const ir::Op& op, Scalar working, std::span<const Expr> x) {
  const std::string_view name = op.name().substr(0, op.code == Opcode::Sqrt ? 4 : 3);
  const int mode = static_cast<int>(op.rounding());
  if (dialect == Dialect::Cuda) {
    const bool is_f32 = working == Scalar::F32;
    const std::string stem =
        op.code == Opcode::Fma ? (is_f32 ? "fmaf" : "fma") : format("{}{}", is_f32 ? 'f' : 'd', name);
    return format("__{}_r{}({})", stem, "nzdu"[mode], fmt::join(x, ", "));
  }
  const Expr wide = format("at_directed_{}({}, {})", name, fmt::join(x, ", "), mode);
  return working == Scalar::F64 ? wide : format("at_round_f32({}, {})", wide, mode);
}

Expr float_operation(Dialect dialect, const ir::Op& op, Scalar scalar, std::span<const Expr> operands) {
  const bool flushes = scalar == Scalar::F32 && op.attrs.flag(Attr::FlushToZero);
  if (flushes && dialect == Dialect::C && op.code == Opcode::Exp2)
    return format("at_flushed_exp2({})", operands[0]);
  const auto flush = [&](const Expr& value) { return flushes ? format("at_flush({})", value) : value; };
  std::vector<Expr> widened;
  for (const Expr& operand : operands) widened.push_back(flush(widen(scalar, operand)));
  if (op.code == Opcode::CmpF) return float_comparison(op, widened[0], widened[1]);
  if (op.rounding() != Rounding::NearestEven)
    return flush(
        narrow(scalar, directed_arithmetic(dialect, op, working_type(scalar), widened), op.rounding()));
  return flush(narrow(scalar, float_arithmetic(dialect, op, scalar, widened)));
}

/// Rounds a value of a working type to `to`, once.
Expr round_float(Scalar from, Scalar to, const Expr& value, Rounding rounding = Rounding::NearestEven) {
  if (to == Scalar::TF32 && ir::is_float(from) && ir::byte_size(from) <= 2) return value;  // It is exact.
  if (from == Scalar::F64 && is_narrow_float(to))
    return narrow(to, format("at_odd_f32({})", value), rounding);
  if (from == Scalar::F64 && to == Scalar::F32 && rounding != Rounding::NearestEven)
    return format("at_round_f32({}, {})", value, static_cast<int>(rounding));
  return narrow(to, from == working_type(to) ? value : format("({}){}", c_type({working_type(to)}), value),
                rounding);
}

Expr float_to_integer(Scalar from, Scalar to, const Expr& value, bool is_signed) {
  if (to == Scalar::I1) return format("{} != 0", value);
  const int magnitude_bits = ir::bit_width(to) - is_signed;
  const Scalar working = working_type(from);
  const auto bound = [&](double n) { return literal(working, ir::encode_float(working, n)); };
  const double limit = std::ldexp(1.0, magnitude_bits);
  const Scalar wide = working_type(to);
  // The first test takes NaN, and also fractions: gcc 12 turns -0.5 into -0.0 by way of an integer.
  const Expr converted =
      format("({})({}{}){}", c_type({wide}), is_signed ? 'i' : 'u', ir::bit_width(wide), value);
  return narrow(to,
                format("!({0} >= 1 || {0} <= -1) ? 0 : {0} >= {1} ? {2} : {0} > {3} ? {4} : {5}", value,
                       bound(limit), literal(wide, low_bits(magnitude_bits)), bound(is_signed ? -limit : 0),
                       converted, literal(wide, is_signed ? uint64_t{1} << magnitude_bits : 0)));
}

Expr integer_to_float(Scalar from, Scalar to, const Expr& value, bool is_signed) {
  const Expr integer = is_signed ? as_signed(from, value) : widen(from, value);
  // An integer that f32 rounds is beyond the range of f16.
  if (!is_narrow_float(to) || to == Scalar::F16 || ir::bit_width(from) <= 16)
    return narrow(to, format("({}){}", c_type({working_type(to)}), integer));
  return narrow(to, format("at_odd_from_{}64({})", is_signed ? 'i' : 'u', integer));
}

Expr conversion(const ir::Op& op, Scalar from, Scalar to, const Expr& value) {
  const bool is_signed = op.attrs.flag(Attr::Signed);
  switch (op.code) {
    case Opcode::Bitcast: return bitcast(from, to, value);
    case Opcode::ExtI:
      if (to == Scalar::I4) return narrow(to, widen(from, value, is_signed));
      return format("({}){}", c_type({to}), is_signed ? as_signed(from, value) : value);
    case Opcode::TruncI:
      return ir::bit_width(to) < 8 ? narrow(to, value) : format("({}){}", c_type({to}), value);
    case Opcode::FToF: return round_float(working_type(from), to, widen(from, value), op.rounding());
    case Opcode::FToI: return float_to_integer(from, to, widen(from, value), is_signed);
    case Opcode::IToF: return integer_to_float(from, to, value, is_signed);
    case Opcode::IntToPtr: return format("(address){}", value);
    case Opcode::PtrToInt: return format("(u64){}", value);
    default: return value;
  }
}

}  // namespace

std::string_view c_type(ir::Element element) {
  if (element.is_pointer) return "address";
  if (element.scalar == Scalar::F32 || element.scalar == Scalar::TF32) return "f32";
  if (element.scalar == Scalar::F64) return "f64";
  constexpr std::array<std::string_view, 4> kBySize{"u8", "u16", "u32", "u64"};
  return kBySize[exponent_of(element.bytes())];
}

Expr literal(Scalar scalar, uint64_t bits) {
  const bool is_wide = ir::bit_width(scalar) == 64;
  if (!ir::is_float(scalar)) return format("{}u{}", bits, is_wide ? "l" : "");
  Expr pattern = format("0x{:x}u{}", bits, is_wide ? "l" : "");
  if (c_type({scalar})[0] != 'f') return pattern;
  const double value = ir::decode_float(scalar, bits);
  if (!std::isfinite(value)) return format("at_float{}({})", ir::bit_width(scalar), pattern);
  const Expr digits = is_wide ? format("{:#}", value) : format("{:#}f", static_cast<float>(value));
  return std::signbit(value) ? format("({})", digits) : digits;
}

Expr as_signed(Scalar scalar, const Expr& value) {
  if (scalar == Scalar::I1) return format("(-(i32){})", value);
  if (scalar == Scalar::I4) return format("((i32)({} ^ 8) - 8)", value);
  return format("{}(i{}){}", ir::bit_width(scalar) < 32 ? "(i32)" : "", ir::bit_width(scalar), value);
}

Scalar working_type(Scalar scalar) {
  if (ir::bit_width(scalar) == 64) return scalar;
  return ir::is_float(scalar) ? Scalar::F32 : Scalar::I32;
}

Expr widen(Scalar scalar, const Expr& value, bool is_signed) {
  if (scalar == working_type(scalar) || scalar == Scalar::TF32) return value;
  if (ir::is_float(scalar) && ir::bit_width(scalar) <= 8) return decode(scalar, value);
  if (ir::is_float(scalar)) return format("at_from_{}({})", ir::name_of(scalar), value);
  return format("(u32){}", is_signed ? as_signed(scalar, value) : value);
}

Expr narrow(Scalar scalar, const Expr& value, Rounding rounding) {
  if (scalar == working_type(scalar)) return value;
  if (ir::is_float(scalar) && (ir::bit_width(scalar) <= 8 || rounding != Rounding::NearestEven))
    return encode(scalar, value, rounding);
  if (ir::is_float(scalar)) return format("at_to_{}({})", ir::name_of(scalar), value);
  return ir::bit_width(scalar) < 8 ? format("(u8)(({}) & {})", value, low_bits(ir::bit_width(scalar)))
                                   : format("({})({})", c_type({scalar}), value);
}

Expr bitcast(Scalar from, Scalar to, const Expr& value) {
  const bool from_float = c_type({from})[0] == 'f', to_float = c_type({to})[0] == 'f';
  if (from_float == to_float) return value;
  return format("at_{}{}({})", to_float ? "float" : "bits", ir::bit_width(to), value);
}

Expr elementwise(Dialect dialect, const ir::Function& function, const ir::Op& op,
                 std::span<const Expr> operands) {
  const Scalar first = function.type(op.operands.front()).scalar(),
               last = function.type(op.operands.back()).scalar();
  switch (op.family()) {
    case ir::Family::Float: return float_operation(dialect, op, first, operands);
    case ir::Family::Integer:
      if (first == Scalar::I1 && (op.code == Opcode::AndI || op.code == Opcode::OrI))
        return format("{} {} {}", operands[0], op.code == Opcode::AndI ? '&' : '|', operands[1]);
      return narrow(first, integer_arithmetic(op, first, operands));
    case ir::Family::IntegerPower: {
      // In f64, where every i32 exponent keeps its parity.
      const std::array arguments{"(f64)" + widen(first, operands[0]), "(f64)" + as_signed(last, operands[1])};
      return round_float(Scalar::F64, first, library_call(dialect, "pow", Scalar::F64, arguments));
    }
    case ir::Family::Compare:
      return op.code == Opcode::CmpF ? float_operation(dialect, op, first, operands)
                                     : integer_arithmetic(op, first, operands);
    case ir::Family::Convert: return conversion(op, first, function.type(op.result()).scalar(), operands[0]);
    case ir::Family::Select: return format("{} ? {} : {}", operands[0], operands[1], operands[2]);
    case ir::Family::Offset:
      return format("{} + (i64)((u64){} * {})", operands[0], as_signed(last, operands[1]),
                    ir::byte_size(first));
    default: return operands[0];
  }
}

}  // namespace anytile::codegen
