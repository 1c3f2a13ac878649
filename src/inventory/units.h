// Numbers as people read them.
#pragma once

#include <array>
#include <string>

#include "support/support.h"

namespace anytile::inventory {

/// Three digits and a decimal prefix: "3.35 TB/s", "412 ns".
inline std::string in_units(double number, std::string_view unit) {
  constexpr std::array<std::string_view, 10> kPrefixes{"n", "u", "m", "", "k", "M", "G", "T", "P", "E"};
  size_t prefix = 3;
  for (; number >= 999.5 && prefix + 1 < kPrefixes.size(); number /= 1000) ++prefix;
  for (; number > 0 && number < 0.9995 && prefix > 0; number *= 1000) --prefix;
  return fmt::format("{:.3g} {}{}", number, kPrefixes[prefix], unit);
}

/// "227 KiB"
inline std::string in_bytes(int64_t bytes) {
  constexpr std::array<std::string_view, 5> kUnits{"bytes", "KiB", "MiB", "GiB", "TiB"};
  auto number = static_cast<double>(bytes);
  size_t unit = 0;
  for (; number >= 1024 && unit + 1 < kUnits.size(); number /= 1024) ++unit;
  return fmt::format("{:.4g} {}", number, bytes == 1 ? "byte" : kUnits[unit]);
}

/// "1 warp", "4 warps"
inline std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace anytile::inventory
