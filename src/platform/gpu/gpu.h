#pragma once

#include <cstdint>
#include <string>

namespace anytile::platform {

enum class Vendor : uint8_t { Nvidia, Amd };

struct Gpu {
  Vendor vendor = Vendor::Nvidia;
  int index = 0;
  bool operator==(const Gpu&) const = default;
};

/// Such as "cuda:0" or "hip:1".
std::string to_string(Gpu gpu);

}  // namespace anytile::platform
