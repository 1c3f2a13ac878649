#pragma once

#include <cstring>
#include <optional>
#include <vector>

#include "ir/launch.h"

namespace anytile::estimate {

/// The arrays of a launch whose values are at hand, such as the lengths that decide its loops.
class Contents {
 public:
  /// `bytes` are on the host, and must outlive this.
  void add(ir::ByteRange addresses, const void* bytes) { parts_.emplace_back(addresses, bytes); }

  std::optional<uint64_t> read(uint64_t address, int bytes) const {
    for (const auto& [range, data] : parts_) {
      if (address < range.begin || address >= range.end || range.end - address < static_cast<uint64_t>(bytes))
        continue;
      uint64_t bits = 0;
      std::memcpy(&bits, static_cast<const char*>(data) + (address - range.begin), bytes);
      return bits;
    }
    return std::nullopt;
  }

 private:
  std::vector<std::pair<ir::ByteRange, const void*>> parts_;
};

}  // namespace anytile::estimate
