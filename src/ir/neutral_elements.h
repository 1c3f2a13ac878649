#pragma once

#include <optional>

#include "ir/operations.h"
#include "ir/scalar.h"
#include "support/support.h"

namespace anytile::ir {

/// The operand that an integer operation or a `select` gives back as it is, because another is a neutral
/// constant. `constant(i)` gives the bits of operand i, if they are known.
template <typename Constants>
std::optional<size_t> unchanged_operand(Opcode code, Scalar scalar, const Constants& constant) {
  const auto other_than = [&](uint64_t neutral, bool commutes) -> std::optional<size_t> {
    if (constant(1) == neutral) return 0;
    return commutes && constant(0) == neutral ? std::optional<size_t>(1) : std::nullopt;
  };
  switch (code) {
    case Opcode::AddI:
    case Opcode::OrI:
    case Opcode::XorI: return other_than(0, true);
    case Opcode::SubI:
    case Opcode::ShlI:
    case Opcode::ShrI:
    case Opcode::Offset: return other_than(0, false);
    case Opcode::MulI: return other_than(1, true);
    case Opcode::DivI: return scalar == Scalar::I1 ? std::nullopt : other_than(1, false);  // Its 1 may be -1.
    case Opcode::AndI: return other_than(low_bits(bit_width(scalar)), true);
    case Opcode::Select: {
      const std::optional<uint64_t> condition = constant(0);
      return condition ? std::optional<size_t>(*condition ? 1 : 2) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

}  // namespace anytile::ir
