#include "frontend/cpp/numbers.h"

#include <cmath>

#include "support/support.h"

namespace anytile::language {
namespace {

using ir::Scalar;

/// In DType's order.
constexpr std::array<std::pair<Scalar, std::string_view>, static_cast<size_t>(DType::Other)> kTypes{{
    {Scalar::I1, "bool"},
    {Scalar::I8, "int8_t"},
    {Scalar::I16, "int16_t"},
    {Scalar::I32, "int32_t"},
    {Scalar::I64, "int64_t"},
    {Scalar::I8, "uint8_t"},
    {Scalar::I16, "uint16_t"},
    {Scalar::I32, "uint32_t"},
    {Scalar::I64, "uint64_t"},
    {Scalar::F16, "float16"},
    {Scalar::BF16, "bfloat16"},
    {Scalar::F32, "float"},
    {Scalar::F64, "double"},
    {Scalar::TF32, "tfloat32"},
    {Scalar::F8E4M3FN, "float8_e4m3fn"},
    {Scalar::F8E5M2, "float8_e5m2"},
    {Scalar::F8E8M0FNU, "float8_e8m0fnu"},
    {Scalar::F8E5M3FNU, "float8_e5m3fnu"},
    {Scalar::F4E2M1FN, "float4_e2m1fn"},
}};

}  // namespace

Scalar scalar_of(DType type) { return kTypes.at(static_cast<size_t>(type)).first; }
DType dtype_holding(Scalar scalar) {
  return static_cast<DType>(std::ranges::find(kTypes, scalar, &decltype(kTypes)::value_type::first) -
                            kTypes.begin());
}
std::string_view name_of(DType type) { return kTypes.at(static_cast<size_t>(type)).second; }

std::optional<uint64_t> bits_of(const detail::Number& number, DType type) {
  if (is_float(type)) return ir::encode_float(scalar_of(type), number.real);
  uint64_t integer = number.integer;
  if (number.is_float) {
    if (number.real != std::trunc(number.real) || std::abs(number.real) >= 0x1p63) return std::nullopt;
    integer = static_cast<int64_t>(number.real);
  }
  const int width = ir::bit_width(scalar_of(type));
  const bool fits = number.is_negative
                        ? is_signed(type) && sign_extend(integer, width) == static_cast<int64_t>(integer)
                        : integer <= low_bits(width - is_signed(type));
  return fits ? std::optional(integer & low_bits(width)) : std::nullopt;
}

std::string to_string(const detail::Number& number) {
  return number.is_float      ? fmt::to_string(number.real)
         : number.is_negative ? fmt::to_string(static_cast<int64_t>(number.integer))
                              : fmt::to_string(number.integer);
}

}  // namespace anytile::language

namespace anytile::detail {

uint64_t encode(DType type, double value) { return ir::encode_float(language::scalar_of(type), value); }

float decode(DType type, uint64_t bits) {
  return static_cast<float>(ir::decode_float(language::scalar_of(type), bits));
}

}  // namespace anytile::detail
