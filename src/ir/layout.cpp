#include "ir/layout.h"

#include <algorithm>

namespace anytile::ir {

LinearMap Layout::threads() const {
  LinearMap map = lanes;
  map.bases.insert(map.bases.end(), warps.bases.begin(), warps.bases.end());
  return map;
}

Layout Layout::compact() const {
  Layout smaller = *this;
  std::erase(smaller.registers.bases, 0);
  return smaller;
}

Layout Layout::leading_with(const std::vector<uint32_t>& positions) const {
  Layout sorted = *this;
  std::ranges::stable_sort(sorted.registers.bases, {}, [&](uint32_t base) {
    return std::ranges::find(positions, base) - positions.begin();
  });
  return sorted;
}

LinearMap Layout::registers_for(const Layout& wanted) const {
  LinearMap map = wanted.registers;
  for (uint32_t& base : map.bases) base = registers.source_of(base);
  return map;
}

}  // namespace anytile::ir
