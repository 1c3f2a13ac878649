#pragma once

#include <span>
#include <string>

#include "codegen/target.h"

namespace anytile::codegen {

/// A function or macro that generated code may call, as C text. The first `at_` word in it is its name.
struct Helper {
  std::string text;
  std::string_view name() const;
};

/// What must precede `code`: type names and just those helpers that it uses. A helper of `extra`
/// replaces a portable one of the same name. No header is included, because headers slow compiling.
std::string prelude(Dialect dialect, std::string_view code, std::span<const Helper> extra = {});

}  // namespace anytile::codegen
