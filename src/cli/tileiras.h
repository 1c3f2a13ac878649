#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace anytile::cli {

/// Runs the stand-in for NVIDIA's `tileiras` with the words after its name, and returns its exit status.
int run_as_tileiras(std::vector<std::string> words, std::ostream& out, std::ostream& errors);

}  // namespace anytile::cli
