#include "ir/linear_map.h"

#include "support/support.h"

namespace anytile::ir {

LinearMap LinearMap::identity(int bits) {
  LinearMap map;
  for (int bit = 0; bit < bits; ++bit) map.bases.push_back(1U << bit);
  return map;
}

uint32_t LinearMap::operator()(uint32_t input) const {
  uint32_t output = 0;
  for (int bit = 0; bit < bits(); ++bit)
    if (input >> bit & 1) output ^= bases[bit];
  return output;
}

LinearMap LinearMap::then(const LinearMap& next) const {
  LinearMap composed = *this;
  for (uint32_t& base : composed.bases) base = next(base);
  return composed;
}

uint32_t LinearMap::reach() const {
  uint32_t all = 0;
  for (const uint32_t base : bases) all |= base;
  return all;
}

uint32_t LinearMap::ignored() const {
  uint32_t inputs = 0;
  for (int bit = 0; bit < bits(); ++bit) inputs |= static_cast<uint32_t>(bases[bit] == 0) << bit;
  return inputs;
}

uint32_t LinearMap::source_of(uint32_t output) const {
  const auto found = std::ranges::find(bases, output);
  return output == 0 || found == bases.end() ? 0 : 1U << (found - bases.begin());
}

LinearMap LinearMap::masked(uint32_t outputs) const {
  LinearMap kept = *this;
  for (uint32_t& base : kept.bases) base &= outputs;
  return kept;
}

LinearMap LinearMap::scaled(uint32_t factor) const {
  LinearMap map = *this;
  for (uint32_t& base : map.bases) base *= factor;
  return map;
}

bool LinearMap::is_permutation() const {
  return reach() == low_bits(bits()) && std::ranges::all_of(bases, is_power_of_two);
}

LinearMap LinearMap::inverse() const {
  LinearMap back;
  for (int bit = 0; bit < bits(); ++bit) back.bases.push_back(source_of(1U << bit));
  return back;
}

}  // namespace anytile::ir
