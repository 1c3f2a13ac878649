// Notes on skipped fast paths, as the remarks that the clients of tileiras ask for.
#pragma once

#include "codegen/note.h"

namespace anytile::cli {

/// One YAML document, in LLVM's form.
std::string yaml_remark(const codegen::Note& note, std::string_view kernel);

}  // namespace anytile::cli
