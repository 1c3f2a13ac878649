#include "codegen/note.h"

#include "analysis/views.h"

#include "ir/text.h"
#include "support/support.h"

namespace anytile::codegen {

Obstacle lack_of_neighbours(const ir::Op& access) {
  if (analysis::is_view_access(access))
    return {"no axis of its tile is known to be contiguous in memory",
            "pass an array with a stride of 1 along a long axis of the tile"};
  return {"its indices are not known to be consecutive",
          "if they are, take an array whose stride is 1, and add an arange to a multiple of 16; where the "
          "kernel cannot see that it is one, say so with `assume_divisible_by`"};
}

std::string to_string(const Note& note, std::string_view kernel) {
  return fmt::format("{}: {}, because {}", note.location.empty() ? kernel : ir::to_string(note.location),
                     note.what, note.why.reason);
}

}  // namespace anytile::codegen
