// Element types and shapes, which host code and kernels share.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>

#include "anytile/error.h"

namespace anytile {
namespace detail {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  // These are only stored, converted and multiplied as matrices.
  TFloat32,
  Float8E4M3FN,
  Float8E5M2,
  Float8E8M0FNU,
  Float8E5M3FNU,
  Float4E2M1FN,
  Other,  ///< No tile holds it.
};

ANYTILE_API uint64_t encode(DType type, double value);
ANYTILE_API float decode(DType type, uint64_t bits);

/// A float that C++ lacks. On the host it converts to and from `float`, rounding to nearest.
template <DType Type, typename Bits>
struct Float {
  Bits bits = 0;

  Float() = default;
  Float(double value) : bits(static_cast<Bits>(encode(Type, value))) {}
  operator float() const { return decode(Type, bits); }
};

}  // namespace detail

using float16 = detail::Float<detail::DType::Float16, uint16_t>;
using bfloat16 = detail::Float<detail::DType::BFloat16, uint16_t>;
using tfloat32 = detail::Float<detail::DType::TFloat32, uint32_t>;
using float8_e4m3fn = detail::Float<detail::DType::Float8E4M3FN, uint8_t>;
using float8_e5m2 = detail::Float<detail::DType::Float8E5M2, uint8_t>;
using float8_e8m0fnu = detail::Float<detail::DType::Float8E8M0FNU, uint8_t>;
using float8_e5m3fnu = detail::Float<detail::DType::Float8E5M3FNU, uint8_t>;
/// For tiles only: arrays hold its bytes, which `unpack_from_bytes` reads.
using float4_e2m1fn = detail::Float<detail::DType::Float4E2M1FN, uint8_t>;

namespace detail {

template <DType Type>
using TypeOf =
    std::tuple_element_t<static_cast<size_t>(Type),
                         std::tuple<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                                    uint64_t, float16, bfloat16, float, double, tfloat32, float8_e4m3fn,
                                    float8_e5m2, float8_e8m0fnu, float8_e5m3fnu, float4_e2m1fn>>;

template <typename T>
inline constexpr DType dtype_of = DType::Other;
template <typename T>
requires(std::integral<T> && !std::is_const_v<T> && sizeof(T) <= 8) inline constexpr DType dtype_of<T> =
    static_cast<DType>((std::is_signed_v<T> ? 1 : 5) + __builtin_ctz(sizeof(T)));
template <>
inline constexpr DType dtype_of<bool> = DType::Bool;
template <>
inline constexpr DType dtype_of<float> = DType::Float32;
template <>
inline constexpr DType dtype_of<double> = DType::Float64;
template <DType Type, typename Bits>
inline constexpr DType dtype_of<Float<Type, Bits>> = Type;

constexpr bool is_float(DType type) { return type >= DType::Float16; }
constexpr bool is_signed(DType type) { return type >= DType::Int8 && type <= DType::Int64; }
constexpr bool is_integer(DType type) { return type != DType::Bool && !is_float(type); }
constexpr bool has_arithmetic(DType type) { return type <= DType::Float64; }

template <typename...>
inline constexpr bool kNever = false;

}  // namespace detail

/// What a tile can hold: bool, an integer, float, double, or one of the floats above.
template <typename T>
concept Element = detail::dtype_of<T>
!= detail::DType::Other;

namespace detail {

/// A host number of any element type.
struct Number {
  bool is_float = false;
  bool is_negative = false;
  uint64_t integer = 0;
  double real = 0;

  Number() = default;
  template <Element T>
  Number(T value)
      : is_float(!std::integral<T>),
        is_negative(static_cast<double>(value) < 0),
        real(static_cast<double>(value)) {
    if constexpr (std::integral<T>) integer = static_cast<uint64_t>(value + 0LL);
  }
};

/// Any host integer, so that braces do not complain of narrowing.
struct Extent {
  int64_t value = 0;

  template <typename T>
  Extent(T number) {
    static_assert(std::integral<T>,
                  "anytile: an extent must be an integer of the host; for a tile size, capture an int or "
                  "take one as a parameter");
    if constexpr (std::integral<T>) value = static_cast<int64_t>(number);
  }
};

}  // namespace detail

/// An extent or stride for each axis, written in braces: `{rows, columns}`.
template <size_t Rank>
struct Shape : std::array<int64_t, Rank> {
  template <typename... T>
  Shape(T... extents) : std::array<int64_t, Rank>{} {
    static_assert(sizeof...(T) == Rank, "anytile: give one extent for each axis of the array");
    if constexpr (sizeof...(T) == Rank) *this = std::array<int64_t, Rank>{detail::Extent(extents).value...};
  }
  Shape(const std::array<int64_t, Rank>& extents) : std::array<int64_t, Rank>(extents) {}
};

}  // namespace anytile
