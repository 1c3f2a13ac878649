#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace anytile::cli {

/// Runs the `anytile` command with the words after its name, and returns its exit status.
int run(std::vector<std::string> words, std::ostream& out, std::ostream& errors);

}  // namespace anytile::cli
