#pragma once

#include <span>
#include <string>

#include "codegen/target.h"

namespace anytile::codegen {

/// A function, macro or type that generated code may use, as C text. Its name is the first `at_` word that a
/// parenthesis follows, or else the first of all. A function is inlined unless it says that it is `static`.
struct Helper {
  std::string text;
  std::string_view name() const;
};

/// What must precede `code`: type names and just those helpers that it uses. A helper of `extra`
/// replaces a portable one of the same name. No header is included, because headers slow compiling.
std::string prelude(Dialect dialect, std::string_view code, std::span<const Helper> extra = {});

}  // namespace anytile::codegen
