#include "ir/scalar.h"

#include <array>
#include <cmath>

#include "support/support.h"

namespace anytile::ir {
namespace {

struct ScalarInfo {
  Scalar scalar;
  std::string_view name;
  uint64_t bytecode_tag;
  int bits;
  FloatFormat format = {};
};

constexpr std::array<ScalarInfo, 16> kScalars{{
    {Scalar::I1, "i1", 0, 1},
    {Scalar::I4, "i4", 22, 4},
    {Scalar::I8, "i8", 1, 8},
    {Scalar::I16, "i16", 2, 16},
    {Scalar::I32, "i32", 3, 32},
    {Scalar::I64, "i64", 4, 64},
    {Scalar::F16, "f16", 5, 16, {5, 10, 0x7bff, 0x7c00, 0x7e00}},
    {Scalar::BF16, "bf16", 6, 16, {8, 7, 0x7f7f, 0x7f80, 0x7fc0}},
    {Scalar::F32, "f32", 7, 32, {8, 23, 0x7f7fffff, 0x7f800000, 0x7fc00000}},
    {Scalar::TF32, "tf32", 8, 32, {8, 10, 0x3fbff, 0x3fc00, 0x3fe00}},
    {Scalar::F64, "f64", 9, 64, {11, 52}},
    {Scalar::F8E4M3FN, "f8e4m3fn", 10, 8, {4, 3, 0x7e, 0, 0x7f, true, true}},
    {Scalar::F8E5M2, "f8e5m2", 11, 8, {5, 2, 0x7b, 0x7c, 0x7f, true, true}},
    {Scalar::F8E8M0FNU, "f8e8m0fnu", 18, 8, {8, 0, 0xfe, 0, 0xff, false, true}},
    {Scalar::F4E2M1FN, "f4e2m1fn", 19, 4, {2, 1, 7, 0, 7, true, true}},
    {Scalar::F8E5M3FNU, "f8e5m3fnu", 130, 8, {5, 3, 0xfe, 0, 0xff, false, true}},
}};

const ScalarInfo& info(Scalar scalar) { return kScalars[static_cast<size_t>(scalar)]; }

/// e8m0 has no zero: its lowest code is this power of two.
constexpr double kSmallestScale = 0x1p-127;

/// Multiplying by this is exact, and far faster than std::ldexp.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

bool rounds_outward(Rounding rounding, bool is_negative) {
  return rounding == (is_negative ? Rounding::Down : Rounding::Up);
}

double round_magnitude(double magnitude, Rounding rounding, bool is_negative) {
  if (rounding == Rounding::NearestEven) return std::nearbyint(magnitude);
  if (rounding == Rounding::NearestAway) return std::round(magnitude);
  return rounds_outward(rounding, is_negative) ? std::ceil(magnitude) : std::floor(magnitude);
}

uint64_t code_of(const FloatFormat& format, double value, Rounding rounding) {
  if (std::isnan(value)) return format.nan;
  if (std::isinf(value)) return format.saturates ? format.largest : format.infinity;
  const bool is_negative = format.has_sign && std::signbit(value);
  const double magnitude = std::min(std::fabs(value), 0x1p200);  // beyond every format
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, format.lowest_exponent());
  const double significand =
      round_magnitude(magnitude * power_of_two(format.fraction_bits - exponent), rounding, is_negative);
  // The significand's leading one, or its carry, adds itself to the exponent field.
  const uint64_t code = (static_cast<uint64_t>(exponent - format.lowest_exponent()) << format.fraction_bits) +
                        static_cast<uint64_t>(significand);
  if (code <= format.largest) return code;
  const bool to_nearest = rounding == Rounding::NearestEven || rounding == Rounding::NearestAway;
  return !format.saturates && (to_nearest || rounds_outward(rounding, is_negative)) ? format.infinity
                                                                                    : format.largest;
}

}  // namespace

std::string_view name_of(Scalar scalar) { return info(scalar).name; }
uint64_t tag_of(Scalar scalar) { return info(scalar).bytecode_tag; }
int bit_width(Scalar scalar) { return info(scalar).bits; }
int byte_size(Scalar scalar) { return (info(scalar).bits + 7) / 8; }

std::optional<Scalar> scalar_named(std::string_view name) {
  for (const ScalarInfo& entry : kScalars)
    if (entry.name == name) return entry.scalar;
  return std::nullopt;
}

std::optional<Scalar> scalar_with_tag(uint64_t bytecode_tag) {
  for (const ScalarInfo& entry : kScalars)
    if (entry.bytecode_tag == bytecode_tag) return entry.scalar;
  return std::nullopt;
}

const FloatFormat& format_of(Scalar scalar) { return info(scalar).format; }

double decode_float(Scalar scalar, uint64_t bits) {
  if (scalar == Scalar::F64) return std::bit_cast<double>(bits);
  if (scalar == Scalar::F32 || scalar == Scalar::TF32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const FloatFormat& format = format_of(scalar);
  const uint64_t code = bits & low_bits(format.exponent_bits + format.fraction_bits);
  const double sign = 1.0 - 2.0 * (code != bits);  // Signs are too random for a branch.
  if (code > format.largest) return std::copysign(code == format.infinity ? INFINITY : NAN, sign);
  if (scalar == Scalar::F8E8M0FNU && code == 0) return kSmallestScale;
  const int field = std::max(static_cast<int>(code >> format.fraction_bits) - 1, 0);
  const auto significand = static_cast<double>(code - (static_cast<uint64_t>(field) << format.fraction_bits));
  return sign * significand * power_of_two(field + format.lowest_exponent() - format.fraction_bits);
}

uint64_t encode_float(Scalar scalar, double value, Rounding rounding) {
  if (scalar == Scalar::F64) return std::bit_cast<uint64_t>(value);
  if (scalar == Scalar::F32 && rounding == Rounding::NearestEven)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (scalar == Scalar::F8E8M0FNU && std::fabs(value) <= kSmallestScale) return 0;
  const FloatFormat& format = format_of(scalar);
  const int code_bits = format.exponent_bits + format.fraction_bits;
  const uint64_t sign = format.has_sign && std::signbit(value) && !std::isnan(value);
  return (sign << code_bits | code_of(format, value, rounding))
         << (bit_width(scalar) - code_bits - format.has_sign);
}

std::optional<char> register_letter(Scalar scalar) {
  for (const char letter : std::string_view("hrlfd"))
    if (register_type(letter) == scalar) return letter;
  return std::nullopt;
}

std::optional<Scalar> register_type(char letter) {
  switch (letter) {
    case 'h': return Scalar::I16;
    case 'r': return Scalar::I32;
    case 'l': return Scalar::I64;
    case 'f': return Scalar::F32;
    case 'd': return Scalar::F64;
    default: return std::nullopt;
  }
}

}  // namespace anytile::ir
