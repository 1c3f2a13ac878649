#include "ir/scalar.h"

#include <array>
#include <cmath>

#include "ir/support.h"

namespace anytile::ir {
namespace {

struct ScalarInfo {
  Scalar scalar;
  std::string_view name;
  uint64_t bytecode_tag;
  int bits;
  int exponent_bits = 0;
  int fraction_bits = 0;
};

constexpr std::array<ScalarInfo, 16> kScalars{{
    {Scalar::I1, "i1", 0, 1},
    {Scalar::I4, "i4", 22, 4},
    {Scalar::I8, "i8", 1, 8},
    {Scalar::I16, "i16", 2, 16},
    {Scalar::I32, "i32", 3, 32},
    {Scalar::I64, "i64", 4, 64},
    {Scalar::F16, "f16", 5, 16, 5, 10},
    {Scalar::BF16, "bf16", 6, 16, 8, 7},
    {Scalar::F32, "f32", 7, 32, 8, 23},
    {Scalar::TF32, "tf32", 8, 32, 8, 10},
    {Scalar::F64, "f64", 9, 64, 11, 52},
    {Scalar::F8E4M3FN, "f8e4m3fn", 10, 8, 4, 3},
    {Scalar::F8E5M2, "f8e5m2", 11, 8, 5, 2},
    {Scalar::F8E8M0FNU, "f8e8m0fnu", 18, 8, 8, 0},
    {Scalar::F4E2M1FN, "f4e2m1fn", 19, 4, 2, 1},
    {Scalar::F8E5M3FNU, "f8e5m3fnu", 130, 8, 5, 3},
}};

const ScalarInfo& info(Scalar scalar) { return kScalars[static_cast<size_t>(scalar)]; }

int bias(const ScalarInfo& format) { return (1 << (format.exponent_bits - 1)) - 1; }
int unused_low_bits(const ScalarInfo& format) {
  return format.bits - 1 - format.exponent_bits - format.fraction_bits;
}

}  // namespace

std::string_view name_of(Scalar scalar) { return info(scalar).name; }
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

double decode_float(Scalar scalar, uint64_t bits) {
  if (scalar == Scalar::F64) return std::bit_cast<double>(bits);
  if (scalar == Scalar::F32 || scalar == Scalar::TF32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const ScalarInfo& format = info(scalar);
  const uint64_t fraction = bits & low_bits(format.fraction_bits);
  const uint64_t exponent = bits >> format.fraction_bits & low_bits(format.exponent_bits);
  const double sign = bits >> (format.bits - 1) & 1 ? -1.0 : 1.0;
  if (exponent == low_bits(format.exponent_bits)) return std::copysign(fraction ? NAN : INFINITY, sign);
  const uint64_t significand = exponent ? fraction | uint64_t{1} << format.fraction_bits : fraction;
  const int scale = std::max(static_cast<int>(exponent), 1) - bias(format) - format.fraction_bits;
  return sign * std::ldexp(static_cast<double>(significand), scale);
}

uint64_t encode_float(Scalar scalar, double value) {
  if (scalar == Scalar::F64) return std::bit_cast<uint64_t>(value);
  if (scalar == Scalar::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const ScalarInfo& format = info(scalar);
  const uint64_t infinity = low_bits(format.exponent_bits) << format.fraction_bits;
  uint64_t magnitude = infinity;
  if (std::isnan(value)) {
    magnitude |= uint64_t{1} << (format.fraction_bits - 1);
  } else if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - bias(format));
    const double significand = std::nearbyint(std::ldexp(std::fabs(value), format.fraction_bits - exponent));
    // The significand's leading one, or its carry, adds itself to the exponent field.
    const auto field = static_cast<uint64_t>(exponent + bias(format) - 1);
    magnitude = std::min(infinity, (field << format.fraction_bits) + static_cast<uint64_t>(significand));
  }
  return static_cast<uint64_t>(std::signbit(value)) << (format.bits - 1) | magnitude
                                                                               << unused_low_bits(format);
}

}  // namespace anytile::ir
