// AMD's code objects: ELF, alone or in one of clang's offload bundles.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace anytile::platform::hip {

/// Throws if it is no such file, or is shorter than its headers say. The runtime is given no length, and
/// would read on.
void require_whole(std::string_view image);

/// The size of each parameter of a kernel, from the metadata. Nothing if it has none, or is compressed.
std::optional<std::vector<size_t>> parameter_bytes(std::string_view image, std::string_view symbol);

}  // namespace anytile::platform::hip
