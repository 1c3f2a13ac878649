// A GPU reports a fault at some later call, and does not say which kernel caused it.
#pragma once

#include <string>

namespace anytile::platform {

void note_launch(const std::string& kernel);
/// Names the kernels that were launched last, and says what to do.
std::string advice_on_fault();

}  // namespace anytile::platform
