#include "cli/remarks.h"

#include <nlohmann/json.hpp>

#include "support/support.h"

namespace anytile::cli {
namespace {

/// A JSON string is also one of YAML.
std::string yaml_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::string yaml_remark(const codegen::Note& note, std::string_view kernel) {
  std::string text = "--- !Missed\nPass: anytile\nName: SkippedFastPath\n";
  if (!note.location.empty())
    text += fmt::format("DebugLoc: {{ File: {}, Line: {}, Column: {} }}\n",
                        yaml_string(note.location[0].file), note.location[0].line, note.location[0].column);
  text += fmt::format("Function: {}\nArgs:\n  - Remark: {}\n  - Reason: {}\n", yaml_string(kernel),
                      yaml_string(note.what), yaml_string(note.why.reason));
  if (!note.why.cure.empty()) text += fmt::format("  - Suggestion: {}\n", yaml_string(note.why.cure));
  return text + "...\n";
}

}  // namespace anytile::cli
