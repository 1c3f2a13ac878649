#pragma once

#include <set>

#include "ir/function.h"

namespace anytile::analysis {

/// Which arrays a kernel writes, and how its tokens order its accesses.
class MemoryEffects {
 public:
  explicit MemoryEffects(const ir::Function& function);

  /// Whether the kernel may write through the pointer parameter with this index.
  bool writes(size_t parameter) const { return written_.contains(parameter); }
  /// The parameters that a pointer or view may derive from.
  const std::set<size_t>& origins(ir::Value value) const { return facts_[value].origins; }

  /// Whether `access` must wait for an earlier one, and one of the two writes.
  bool has_earlier_conflict(const ir::Op& access) const;
  /// Whether a later access must wait for this one, and one of the two writes.
  bool has_later_conflict(const ir::Op& access) const;

  /// Whether what `load` reads stays the same all through the kernel. Such a load may be done
  /// early, late, twice or by other threads.
  bool is_read_only(const ir::Op& load) const;
  /// Whether no tile block can want what `store` writes: nothing reads its arrays, and no atomic could
  /// announce it.
  bool is_write_only(const ir::Op& store) const;

 private:
  struct Facts {
    std::set<size_t> origins;  ///< The parameters that a pointer or view may derive from.
    uint8_t before = 0;        ///< The kinds of access that a token waits for.
    uint8_t after = 0;         ///< The kinds of access that wait for a token.
  };

  ir::ValueMap<Facts> facts_;
  std::set<size_t> written_, read_;
  bool has_atomics_ = false;
};

/// Whether `op` is a `while` loop around an atomic, as a lock or a barrier between tile blocks has.
bool may_wait_for_other_blocks(const ir::Op& op);
/// Whether the kernel has such a loop. Its tile blocks must then start in ascending order.
bool may_wait_for_other_blocks(const ir::Function& function);

/// Whether the kernel takes integers for addresses, which may then lie outside all its arguments.
bool has_raw_addresses(const ir::Function& function);

/// Whether the kernel's results may depend on one tile block acquiring what another has released. A
/// histogram's do not, though its atomics acquire and release by default.
bool relies_on_acquire(const ir::Function& function);

}  // namespace anytile::analysis
