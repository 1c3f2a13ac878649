#include "ir/function.h"

#include "ir/support.h"

namespace anytile::ir {

std::string to_string(const Location& location) {
  return location.empty() ? "unknown location" : fmt::format("{}:{}", location[0].file, location[0].line);
}

}  // namespace anytile::ir
