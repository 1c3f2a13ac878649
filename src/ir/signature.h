#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/scalar.h"

namespace anytile::ir {

/// An array argument. It takes 1 + 2 * rank words of a launch: a pointer, the extents and the strides.
struct ArrayParameter {
  std::string name;
  size_t pointer = 0;  ///< The index of its first word.
  size_t rank = 0;
  Scalar scalar = Scalar::F32;
  bool written = false;
  std::optional<size_t> list = {};  ///< The word that points to the list that it is in.
  /// Where its extents and strides are, if the kernel takes only the pointer: after the kernel's own words.
  std::optional<size_t> shape = {};

  /// The kernel parameter that it is reached through.
  size_t origin() const { return list.value_or(pointer); }
};

/// A list of arrays. The kernel takes a pointer to their words, and their number.
struct ListParameter {
  size_t pointer = 0;
  size_t first_word = 0;  ///< These come after the words of all the kernel's parameters.
  size_t word_count = 0;
};

/// What the IR does not say about the arguments of a launch.
struct Signature {
  std::vector<ArrayParameter> arrays;
  std::vector<ListParameter> lists;
};

}  // namespace anytile::ir
