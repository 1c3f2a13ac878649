// Random bits as a function of a seed and a position, for kernels that need one word for each element, or the
// same word twice. It is several times cheaper than Philox, and not for cryptography.
#pragma once

#include "ops/call.h"

namespace anytile::ops {

/// MurmurHash3's finaliser (Appleby, 2011).
template <size_t Rank>
Tile<uint32_t, Rank> scrambled(Tile<uint32_t, Rank> x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13)) * 0xC2B2AE35U;
  return x ^ (x >> 16);
}

class RandomMatrix {
 public:
  /// `seed` holds one integer.
  explicit RandomMatrix(const ArrayAs<int64_t, 1>& seed) : RandomMatrix(item(seed.load_vector({0}, 1))) {}

  /// One of many, independent of each other.
  RandomMatrix at(const Int& index) const {
    RandomMatrix other = *this;
    other.of_rows_ = mixed(of_rows_, index);
    return other;
  }
  Tile<uint32_t, 2> words(const Tile<int, 2>& rows, const Tile<int, 2>& columns) const {
    return scrambled(mixed(of_rows_, rows) ^ mixed(of_columns_, columns));
  }

 private:
  explicit RandomMatrix(const Scalar<int64_t>& seed)
      : of_rows_(scrambled(astype<uint32_t>(seed) ^ scrambled(astype<uint32_t>(seed >> 32)))),
        of_columns_(scrambled(~of_rows_ + astype<uint32_t>(seed >> 32))) {}

  template <size_t Rank>
  static Tile<uint32_t, Rank> mixed(const Scalar<uint32_t>& state, const Tile<int, Rank>& index) {
    return scrambled(state + (astype<uint32_t>(index) + 1) * 0x9E3779B9U);
  }

  Scalar<uint32_t> of_rows_, of_columns_;
};

/// Checks that `seed` is one integer, and returns it as a vector.
inline Tensor checked_seed(const Call& call, const Tensor& seed) {
  call.require_integers(seed);
  call.require(seed && size_of(seed) == 1, "seed must be an array of one integer");
  return merged(seed, 0, seed.rank);
}

}  // namespace anytile::ops
