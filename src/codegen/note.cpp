#include "codegen/note.h"

#include "ir/text.h"
#include "support/support.h"

namespace anytile::codegen {

std::string to_string(const Note& note, std::string_view kernel) {
  return fmt::format("{}: {}, because {}", note.location.empty() ? kernel : ir::to_string(note.location),
                     note.what, note.why.reason);
}

}  // namespace anytile::codegen
