// Running other programs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace anytile::platform {

/// In PATH, unless the name has a slash.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// Runs a compiler with no shell between, and returns whether it succeeded. Its standard error goes to `log`.
/// `setting` is the variable that chooses another.
bool run_compiler(std::vector<std::string> command, const std::filesystem::path& log,
                  std::string_view setting);

}  // namespace anytile::platform
