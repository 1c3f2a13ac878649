#pragma once

#include <functional>

#include "ir/launch.h"

namespace anytile::runtime {

/// Lays the arrays of a launch out in one allocation that a backend can reach. Each keeps its strides
/// and alignment, and arrays that overlap still do.
class Staging {
 public:
  /// Moves `bytes` between the caller's `address` and `offset` in the allocation.
  using Copy = std::function<void(uint64_t address, uint64_t offset, uint64_t bytes)>;

  static constexpr uint64_t kAlignment = 256;

  Staging(const ir::Signature& signature, ir::Arguments arguments);

  /// A multiple of kAlignment.
  uint64_t bytes() const { return bytes_; }
  /// The arguments for an allocation at `base`.
  std::vector<uint64_t> arguments_at(uint64_t base) const;

  void copy_in(const Copy& copy) const;
  /// All that lies between the first and last element of each written array.
  void copy_out(const Copy& copy) const;
  /// For arrays in host memory: their elements alone, since other threads may own the gaps between.
  void copy_out_elements(const Copy& copy) const;

 private:
  struct Region {
    ir::ByteRange range;
    uint64_t offset = 0;
  };

  uint64_t offset_of(uint64_t address) const;

  const ir::Signature& signature_;
  ir::Arguments arguments_;
  std::vector<Region> regions_;
  uint64_t bytes_ = 0;
};

}  // namespace anytile::runtime
