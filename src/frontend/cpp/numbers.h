// The element types of the public API, as the IR has them.
#pragma once

#include "anytile/types.h"
#include "ir/scalar.h"

namespace anytile::language {

using detail::DType;

ir::Scalar scalar_of(DType type);
/// For an integer, the signed type.
DType dtype_holding(ir::Scalar scalar);
constexpr DType unsigned_like(DType integer) {
  constexpr int kApart = static_cast<int>(DType::UInt8) - static_cast<int>(DType::Int8);
  return static_cast<DType>(static_cast<int>(integer) + (is_signed(integer) ? kApart : 0));
}
/// The type's name in C++.
std::string_view name_of(DType type);

/// The bits of `number` as a `type`, zero-extended, or nothing if an integer type does not hold it.
std::optional<uint64_t> bits_of(const detail::Number& number, DType type);
std::string to_string(const detail::Number& number);

}  // namespace anytile::language
