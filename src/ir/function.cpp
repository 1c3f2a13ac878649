#include "ir/function.h"

#include "support/support.h"

namespace anytile::ir {

std::string to_string(const Location& location) {
  return location.empty() ? "unknown location" : fmt::format("{}:{}", location[0].file, location[0].line);
}

const Op* sole_combiner(const Op& reduction) {
  const Block& body = reduction.body();
  const bool is_sole = body.ops.size() == 2 && body.ops[0].operands == body.arguments &&
                       body.ops[1].operands == body.ops[0].results;
  return is_sole ? body.ops.data() : nullptr;
}

}  // namespace anytile::ir
