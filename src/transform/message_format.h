// The text of print and assert. A format is never handed to printf unchecked, so it cannot write or read
// memory.
#pragma once

#include "ir/function.h"

namespace anytile::transform {

struct FormatPiece {
  std::string text;        ///< What comes before the conversion.
  std::string conversion;  ///< Such as "%8.3f", without any length. Empty for the last piece.

  bool shows_a_float() const;
  bool shows_a_sign() const {
    return shows_a_float() || conversion.back() == 'd' || conversion.back() == 'i';
  }
};

std::vector<FormatPiece> split_format(const ir::Op& print);

/// The text of a `print`, given the bits of all its operands' elements.
std::string format_print(const ir::Function& function, const ir::Op& print,
                         std::span<const uint64_t> elements);
/// Throws unless the format has a number's conversion for each operand.
void require_valid_format(const ir::Function& function, const ir::Op& print);
/// `element` has a coordinate for each axis of the condition.
std::string describe_failed_assertion(const ir::Op& assertion, const ir::Shape& element);

}  // namespace anytile::transform
