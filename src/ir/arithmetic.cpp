#include "ir/arithmetic.h"

#include <cfenv>
#include <cmath>

#include "support/support.h"

namespace anytile::ir {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide to_integer(uint64_t bits, int width, bool is_signed) {
  return is_signed ? Wide{sign_extend(bits, width)} : Wide{bits};
}

template <typename T>
bool compare(Predicate predicate, T a, T b) {
  switch (predicate) {
    case Predicate::Equal: return a == b;
    case Predicate::NotEqual: return a != b;
    case Predicate::Less: return a < b;
    case Predicate::LessEqual: return a <= b;
    case Predicate::Greater: return a > b;
    default: return a >= b;
  }
}

Wide divide(Wide a, Wide b, Rounding rounding) {
  if (b == 0) return 0;
  const bool is_negative = (a < 0) != (b < 0);
  if (a % b != 0 && rounding == Rounding::Down && is_negative) return a / b - 1;
  if (a % b != 0 && rounding == Rounding::Up && !is_negative) return a / b + 1;
  return a / b;
}

[[gnu::always_inline]] inline Wide integer_result(const Arithmetic& op, uint64_t x, uint64_t y) {
  const Wide a = to_integer(x, op.first_width, op.is_signed), b = to_integer(y, op.first_width, op.is_signed);
  switch (op.code) {
    case Opcode::AddI: return x + y;
    case Opcode::SubI: return x - y;
    case Opcode::MulI: return static_cast<uint64_t>(x * y);
    case Opcode::MulHiI: return static_cast<Wide>(UnsignedWide{x} * y >> op.first_width);
    case Opcode::DivI: return divide(a, b, op.rounding);
    case Opcode::RemI: return b == 0 ? 0 : a % b;
    case Opcode::MaxI: return std::max(a, b);
    case Opcode::MinI: return std::min(a, b);
    case Opcode::ShlI: return y < 64 ? x << y : 0;
    case Opcode::ShrI: return a >> std::min<uint64_t>(y, 64);
    case Opcode::AndI: return x & y;
    case Opcode::OrI: return x | y;
    case Opcode::XorI: return x ^ y;
    case Opcode::NegI: return -a;
    case Opcode::AbsI: return sign_extend(x, op.first_width) < 0 ? -a : a;
    default: return compare(op.predicate, a, b);
  }
}

/// `rounded`, moved to the odd neighbour on the side of `error` if it is inexact. A later rounding to
/// a narrower type then gives what rounding the exact value would.
double round_to_odd(double rounded, double error) {
  if (error == 0 || !std::isfinite(rounded) || std::bit_cast<uint64_t>(rounded) & 1) return rounded;
  return std::nextafter(rounded, error > 0 ? INFINITY : -INFINITY);
}

/// For operands of at most 26 significant bits, whose product is exact.
double narrow_fma(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  return round_to_odd(sum, (product - (sum - part)) + (c - part));
}

double extreme(double a, double b, bool largest, bool propagate_nan) {
  if (std::isnan(a) || std::isnan(b)) return propagate_nan ? NAN : std::isnan(a) ? b : a;
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == largest ? b : a;
}

/// A double has over twice the precision of every narrower type, so rounding its sum, product,
/// quotient or root again gives the correctly rounded result.
[[gnu::always_inline]] inline double float_result(const Arithmetic& op, Scalar scalar, double a, double b,
                                                  double c) {
  switch (op.code) {
    case Opcode::AddF: return a + b;
    case Opcode::SubF: return a - b;
    case Opcode::MulF: return a * b;
    case Opcode::DivF: return a / b;
    case Opcode::Fma: return scalar == Scalar::F64 ? std::fma(a, b, c) : narrow_fma(a, b, c);
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::MaxF:
    case Opcode::MinF: return extreme(a, b, op.code == Opcode::MaxF, op.propagates_nan);
    case Opcode::RemF: return std::fmod(a, b);
    case Opcode::AbsF: return std::fabs(a);
    case Opcode::NegF: return -a;
    case Opcode::Ceil: return std::ceil(a);
    case Opcode::Floor: return std::floor(a);
    case Opcode::Exp: return std::exp(a);
    case Opcode::Exp2: return std::exp2(a);
    case Opcode::Rsqrt: return 1 / std::sqrt(a);
    case Opcode::Log: return std::log(a);
    case Opcode::Log2: return std::log2(a);
    case Opcode::Sin: return std::sin(a);
    case Opcode::Cos: return std::cos(a);
    case Opcode::Tan: return std::tan(a);
    case Opcode::Sinh: return std::sinh(a);
    case Opcode::Cosh: return std::cosh(a);
    case Opcode::Tanh: return std::tanh(a);
    case Opcode::Erf: return std::erf(a);
    case Opcode::Erfc: return std::erfc(a);
    case Opcode::Atan2: return std::atan2(a, b);
    default: return std::pow(a, b);
  }
}

/// Rounding in one direction twice is the same as doing it once, so this serves every type.
double directed_result(const Arithmetic& op, double a, double b, double c) {
  const volatile double x = a, y = b, z = c;  // volatile keeps the arithmetic between the two calls
  std::fesetround(op.rounding == Rounding::Zero ? FE_TOWARDZERO
                  : op.rounding == Rounding::Up ? FE_UPWARD
                                                : FE_DOWNWARD);
  const volatile double result = float_result(op, Scalar::F64, x, y, z);
  std::fesetround(FE_TONEAREST);
  return result;
}

uint64_t evaluate_float(const Arithmetic& op, const std::array<uint64_t, 3>& operands) {
  const Scalar scalar = op.first;
  const auto flush = [&](uint64_t bits) {
    return op.flushes && (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits;
  };
  const auto read = [&](size_t i) { return decode_float(scalar, flush(operands[i])); };
  const double result = op.rounding == Rounding::NearestEven
                            ? float_result(op, scalar, read(0), read(1), read(2))
                            : directed_result(op, read(0), read(1), read(2));
  return flush(encode_float(scalar, result, op.rounding));
}

Wide saturate(double value, int width, bool is_signed) {
  if (std::isnan(value)) return 0;
  const Wide limit = Wide{1} << (is_signed ? width - 1 : width);
  return std::clamp(static_cast<Wide>(std::clamp(value, -0x1p65, 0x1p65)), is_signed ? -limit : 0, limit - 1);
}

uint64_t convert(const Arithmetic& op, uint64_t bits) {
  const Scalar from = op.first, to = op.result;
  switch (op.code) {
    case Opcode::ExtI: return static_cast<uint64_t>(to_integer(bits, op.first_width, op.is_signed));
    case Opcode::FToF: return encode_float(to, decode_float(from, bits), op.rounding);
    case Opcode::FToI:
      if (to == Scalar::I1) return decode_float(from, bits) != 0;

      return static_cast<uint64_t>(saturate(decode_float(from, bits), bit_width(to), op.is_signed));
    case Opcode::IToF: {
      const Wide exact = to_integer(bits, op.first_width, op.is_signed);
      const auto rounded = static_cast<double>(exact);
      const auto error = static_cast<double>(exact - static_cast<Wide>(rounded));
      return encode_float(to, to == Scalar::F64 ? rounded : round_to_odd(rounded, error));
    }
    default: return bits;
  }
}

uint64_t compare_floats(const Arithmetic& op, uint64_t x, uint64_t y) {
  const double a = decode_float(op.first, x), b = decode_float(op.first, y);
  return std::isunordered(a, b) ? !op.is_ordered : compare(op.predicate, a, b);
}

/// Calls `use` with the function that gives an element, so that a loop over many chooses it only once.
template <typename Use>
auto with_meaning(const Arithmetic& op, const Use& use) {
  using Bits = const std::array<uint64_t, 3>&;
  const auto last_as_signed = [&](Bits x) { return sign_extend(x[1], op.last_width); };
  if (op.code == Opcode::CmpF) return use([&](Bits x) { return compare_floats(op, x[0], x[1]); });
  switch (op.family) {
    case Family::Float:
      if (op.first != Scalar::F32 || op.flushes || op.rounding != Rounding::NearestEven)
        return use([&](Bits x) { return evaluate_float(op, x); });
      return use([&](Bits x) {
        const auto read = [&](size_t i) { return std::bit_cast<float>(static_cast<uint32_t>(x[i])); };
        return std::bit_cast<uint32_t>(
            static_cast<float>(float_result(op, Scalar::F32, read(0), read(1), read(2))));
      });
    case Family::IntegerPower:
      return use([&](Bits x) {
        return encode_float(op.first,
                            std::pow(decode_float(op.first, x[0]), static_cast<double>(last_as_signed(x))));
      });
    case Family::Convert: return use([&](Bits x) { return convert(op, x[0]); });
    case Family::Select: return use([](Bits x) { return x[0] ? x[1] : x[2]; });
    case Family::Offset:
      return use([&, bytes = byte_size(op.first)](Bits x) {
        return x[0] + static_cast<uint64_t>(last_as_signed(x)) * bytes;
      });
    case Family::Assume: return use([](Bits x) { return x[0]; });
    default: return use([&](Bits x) { return static_cast<uint64_t>(integer_result(op, x[0], x[1])); });
  }
}

}  // namespace

Arithmetic::Arithmetic(const Function& function, const Op& op)
    : code(op.code),
      family(op.family()),
      first(function.type(op.operands.front()).scalar()),
      last(function.type(op.operands.back()).scalar()),
      result(function.type(op.result()).scalar()),
      first_width(bit_width(first)),
      last_width(bit_width(last)),
      result_mask(low_bits(function.type(op.result()).element.is_pointer ? 64 : bit_width(result))),
      rounding(op.rounding()),
      predicate(op.attrs.get<Predicate>(Attr::Predicate)),
      is_signed(op.attrs.flag(Attr::Signed)),
      flushes(first == Scalar::F32 && op.attrs.flag(Attr::FlushToZero)),
      propagates_nan(op.attrs.flag(Attr::PropagateNaN)),
      is_ordered(op.attrs.flag(Attr::Ordered)) {}

uint64_t Arithmetic::operator()(const std::array<uint64_t, 3>& operands) const {
  return with_meaning(*this, [&](const auto& meaning) -> uint64_t { return meaning(operands); }) &
         result_mask;
}

void Arithmetic::apply(std::span<const std::span<const uint64_t>> operands,
                       std::span<uint64_t> results) const {
  const auto operand = [&](size_t k) { return operands[std::min(k, operands.size() - 1)]; };
  const std::span<const uint64_t> a = operand(0), b = operand(1), c = operand(2);
  const size_t a_step = a.size() > 1, b_step = b.size() > 1, c_step = c.size() > 1;
  with_meaning(*this, [&](const auto& meaning) {
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = meaning({a[i * a_step], b[i * b_step], c[i * c_step]}) & result_mask;
  });
}

uint64_t updated_atomically(const Op& op, Scalar scalar, uint64_t old, uint64_t first, uint64_t second) {
  if (op.code == Opcode::AtomicCas) return old == first ? second : old;
  const bool is_above = sign_extend(old, bit_width(scalar)) > sign_extend(first, bit_width(scalar));
  switch (op.attrs.get<AtomicMode>(Attr::AtomicMode)) {
    case AtomicMode::And: return old & first;
    case AtomicMode::Or: return old | first;
    case AtomicMode::Xor: return old ^ first;
    case AtomicMode::Add: return (old + first) & low_bits(bit_width(scalar));
    case AtomicMode::AddF:
      return encode_float(scalar, decode_float(scalar, old) + decode_float(scalar, first));
    case AtomicMode::Max: return is_above ? old : first;
    case AtomicMode::Min: return is_above ? first : old;
    case AtomicMode::UnsignedMax: return std::max(old, first);
    case AtomicMode::UnsignedMin: return std::min(old, first);
    default: return first;
  }
}

}  // namespace anytile::ir
