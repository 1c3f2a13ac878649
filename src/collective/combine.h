// The arithmetic of reductions on hosts. MPI's own has no f16 or bf16, and leaves overflow and NaN open.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "collective/call.h"
#include "collective/mpi_library.h"

namespace anytile::collective {

/// Rounds to nearest, and ties to even.
constexpr uint32_t drop_bits(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

// Each format says how its elements are stored and computed. A float holds enough bits that a sum or product
// of two 16-bit numbers comes out as if it were rounded once.

template <typename T>
struct Native {
  using Stored = T;
  static T load(T element) { return element; }
  static T store(T value) { return value; }
};

/// `ir::encode_float` and `decode_float` serve any format, and would take most of a reduction's time.
struct Half {
  using Stored = uint16_t;
  static constexpr uint32_t kInfinity = 0x7c00, kLeastNormal = 0x400, kBiasGap = (127 - 15) << 23;

  static float load(uint16_t bits) {
    const uint32_t code = bits & 0x7fff;
    const float magnitude = code < kLeastNormal
                                ? static_cast<float>(code) * 0x1p-24F
                                : std::bit_cast<float>((code << 13) + (code < kInfinity ? 1 : 2) * kBiasGap);
    return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (bits & 0x8000U) << 16);
  }

  static uint16_t store(float value) {
    if (std::isnan(value)) return kInfinity | 0x200;
    const float magnitude = std::fabs(value);
    // The floats just above a half are as far apart as the subnormals, so adding it rounds to one of those.
    const uint32_t code =
        magnitude < 0x1p-14F
            ? std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F)
            : std::min(kInfinity, drop_bits(std::bit_cast<uint32_t>(magnitude) - kBiasGap, 13));
    return code | (std::signbit(value) ? 0x8000 : 0);
  }
};

struct BFloat {
  using Stored = uint16_t;
  static float load(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  /// A NaN made from two such numbers has no low bits to carry out of it.
  static uint16_t store(float value) { return drop_bits(std::bit_cast<uint32_t>(value), 16); }
};

/// Integers wrap, and the minimum and maximum keep a NaN.
template <Reduction Kind, typename T>
T combined(T a, T b) {
  using Wrapping = std::conditional_t<std::integral<T>, uint64_t, T>;
  if constexpr (Kind == Reduction::Sum) return static_cast<T>(Wrapping(a) + Wrapping(b));
  if constexpr (Kind == Reduction::Product) return static_cast<T>(Wrapping(a) * Wrapping(b));
  return (Kind == Reduction::Min ? a < b : a > b) || a != a ? a : b;  // NOLINT(misc-redundant-expression)
}

template <typename Format, Reduction Kind>
void combine(void* from, void* into, int* count, void* /*type*/) {
  const auto* a = static_cast<const typename Format::Stored*>(from);
  auto* b = static_cast<typename Format::Stored*>(into);
  for (int i = 0, end = *count; i < end; ++i)
    b[i] = Format::store(combined<Kind>(Format::load(a[i]), Format::load(b[i])));
}

template <typename Format>
mpi::Combine* combiner(Reduction reduction) {
  constexpr std::array kCombiners{&combine<Format, Reduction::Sum>, &combine<Format, Reduction::Product>,
                                  &combine<Format, Reduction::Min>, &combine<Format, Reduction::Max>};
  return kCombiners[static_cast<size_t>(reduction)];
}

/// For a type that `check` lets be reduced.
inline mpi::Combine* combiner(DType type, Reduction reduction) {
  switch (type) {
    case DType::Int8: return combiner<Native<int8_t>>(reduction);
    case DType::UInt8: return combiner<Native<uint8_t>>(reduction);
    case DType::Int32: return combiner<Native<int32_t>>(reduction);
    case DType::UInt32: return combiner<Native<uint32_t>>(reduction);
    case DType::Int64: return combiner<Native<int64_t>>(reduction);
    case DType::UInt64: return combiner<Native<uint64_t>>(reduction);
    case DType::Float16: return combiner<Half>(reduction);
    case DType::BFloat16: return combiner<BFloat>(reduction);
    case DType::Float32: return combiner<Native<float>>(reduction);
    default: return combiner<Native<double>>(reduction);
  }
}

}  // namespace anytile::collective
