// `anytile devices`. docs/devices.md is the manual.
#pragma once

#include <string>
#include <vector>

namespace anytile::inventory {

struct Request {
  std::vector<std::string>
      devices;  ///< Names such as "cpu" and "cuda:1"; "cuda" is all of those. None is all.
  bool as_json = false;
  bool measures = false;
  std::string root = "/";  ///< Where a diagnosis looks for /proc, /sys and /dev.
};

std::string list_devices(const Request& request);

}  // namespace anytile::inventory
