#pragma once

#include <string>
#include <vector>

namespace anytile::platform {

/// Changes whenever this command of gcc or clang could compile differently. The program may be a script or a
/// wrapper such as ccache, so it is asked what it would run. `setting` is the variable that chooses another.
std::string identity_of_compiler(const std::vector<std::string>& command, const char* setting);

}  // namespace anytile::platform
