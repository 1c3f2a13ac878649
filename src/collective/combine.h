// The arithmetic of reductions on hosts. MPI's own has no f16 or bf16, and leaves overflow and NaN open.
#pragma once

#include <bit>

#include "collective/call.h"
#include "collective/mpi_library.h"
#include "ir/scalar.h"

namespace anytile::collective {

// Each format says how its elements are stored and computed. A float holds enough bits that a sum or product
// of two 16-bit numbers comes out as if it were rounded once.

template <typename T>
struct Native {
  using Stored = T;
  static T load(T element) { return element; }
  static T store(T value) { return value; }
};

struct Half {
  using Stored = uint16_t;
  static float load(uint16_t bits) { return static_cast<float>(ir::decode_float(ir::Scalar::F16, bits)); }
  static uint16_t store(float value) { return ir::encode_float(ir::Scalar::F16, value); }
};

struct Brain {
  using Stored = uint16_t;
  static float load(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  /// To nearest, ties to even. A NaN made from two such numbers has no low bits to carry out of it.
  static uint16_t store(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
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
    case DType::BFloat16: return combiner<Brain>(reduction);
    case DType::Float32: return combiner<Native<float>>(reduction);
    default: return combiner<Native<double>>(reduction);
  }
}

}  // namespace anytile::collective
