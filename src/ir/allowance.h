#pragma once

#include "ir/function.h"
#include "support/support.h"

namespace anytile::ir {

/// Of bytecode or text.
constexpr size_t kMaxKernelFileBytes = size_t{64} << 20;

inline void require_at_most(size_t most, std::string_view file, std::string_view kind) {
  if (file.size() > most)
    fail("{} may have at most {} MiB, and this has {} bytes", kind, most >> 20, file.size());
}

/// The memory that reading one file may take. A few bytes can stand for a long string, constant or call
/// chain, and do so again and again, so a reader pays for each thing before it makes it. That bounds its time
/// too.
class Allowance {
 public:
  static constexpr size_t kBytes = size_t{256} << 20;
  /// These leave room for attributes, and for the lists that hold them to grow.
  static constexpr size_t kOpBytes = 3 * sizeof(Op), kBlockBytes = 3 * sizeof(Block);

  void spend(size_t bytes) {
    if (bytes > left_)
      fail("the kernels of one file may take at most {} MiB in memory; unroll less, or split the file",
           kBytes >> 20);
    left_ -= bytes;
  }

  /// For each value and each use of one, since the verifier copies the types of operands.
  void spend_on(const Type& type) {
    spend(sizeof(Type) + (type.rank() + 4 * type.extents.size()) * sizeof(int64_t));
  }

 private:
  size_t left_ = kBytes;
};

}  // namespace anytile::ir
