// Element types and the encoding of their values.
//
// A value of any scalar type is held as its bit pattern, zero-extended to 64 bits. tf32 is held as
// the f32 that it equals, as it is in memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace anytile::ir {

enum class Scalar : uint8_t {
  I1,
  I4,
  I8,
  I16,
  I32,
  I64,
  F16,
  BF16,
  F32,
  TF32,
  F64,
  F8E4M3FN,
  F8E5M2,
  F8E8M0FNU,
  F4E2M1FN,
  F8E5M3FNU,
};

std::string_view name_of(Scalar scalar);
std::optional<Scalar> scalar_named(std::string_view name);
std::optional<Scalar> scalar_with_tag(uint64_t bytecode_tag);
uint64_t tag_of(Scalar scalar);

int bit_width(Scalar scalar);
/// Bytes of one element in memory; an i1 takes a whole byte.
int byte_size(Scalar scalar);
constexpr bool is_float(Scalar scalar) { return scalar >= Scalar::F16; }

enum class Rounding : uint8_t { NearestEven, Zero, Down, Up, Approx, Full, IntegerToZero, NearestAway };

/// Codes are bit patterns without the sign.
struct FloatFormat {
  int exponent_bits = 0;
  int fraction_bits = 0;
  uint64_t largest = 0;   ///< The code of the largest finite number.
  uint64_t infinity = 0;  ///< Its code, or zero if there is none.
  uint64_t nan = 0;       ///< The code that NaN converts to.
  bool has_sign = true;
  bool saturates = false;  ///< What is too large converts to `largest`, as on NVIDIA's hardware.

  int lowest_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
};

/// The type of a PTX register, by its letter in the constraints of inline assembly, and the reverse.
std::optional<Scalar> register_type(char letter);
std::optional<char> register_letter(Scalar scalar);

const FloatFormat& format_of(Scalar scalar);
double decode_float(Scalar scalar, uint64_t bits);
/// Rounds once. A format without a sign takes the magnitude.
uint64_t encode_float(Scalar scalar, double value, Rounding rounding = Rounding::NearestEven);

}  // namespace anytile::ir
