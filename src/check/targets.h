// Where the elements of an access lie.
#pragma once

#include "analysis/views.h"
#include "check/block.h"

namespace anytile::check {

/// An element of a tile that is accessed.
struct Target {
  Pointer pointer;
  const Array* array;
  int64_t key;
  size_t element;
};

int64_t integer_of(const ir::Function& function, const Block& block, analysis::Dimension dimension);

struct Reach {
  bool is_inside;                 ///< If not, that is reported, and the zeros that it loads are not.
  std::optional<Shadow> unknown;  ///< An address or mask that is unknown, whose elements are left out.
};

/// Finds the elements of an access that are neither masked nor beyond the edge of its view, in order. Reports
/// addresses that are tainted, and leaves out those that are outside their array.
Reach find_targets(Context& context, const Block& block, const ir::Op& access, std::vector<Target>& targets);

/// A load that checks its bounds is safe at any index, but its result inherits the index's taint and error.
void inherit_from_indices(const Context& context, const Block& block, const ir::Op& load, Tile& result);

}  // namespace anytile::check
