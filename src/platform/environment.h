#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace anytile::platform {

/// An empty variable counts as unset, since scripts often export one that they never gave a value.
inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace anytile::platform
