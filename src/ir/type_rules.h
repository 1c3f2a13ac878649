#pragma once

#include "ir/function.h"

namespace anytile::ir {

/// Throws unless `condition` holds, naming `op` and its place in the source.
void require(bool condition, const Op& op, std::string_view complaint);

bool is_permutation(const Shape& order, size_t rank);

/// Checks the types of one operation whose operands and results are as many as the table says.
void check_types(const Function& function, const Op& op);

}  // namespace anytile::ir
