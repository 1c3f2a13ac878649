#pragma once

#include <list>
#include <map>

#include "analysis/memory_effects.h"
#include "platform/gpu/stream.h"
#include "runtime/launch/executable.h"

namespace anytile::runtime {

/// A copy of the arrays that launches may write, from which they can be restored.
class Snapshot {
 public:
  Snapshot(Place arrays, void* stream);

  void keep_what_is_written(const analysis::MemoryEffects& effects, const ir::Signature& signature,
                            ir::Arguments arguments);
  /// On a GPU it is queued on the stream.
  void restore() const;

 private:
  void copy(uint64_t to, uint64_t from, uint64_t bytes) const;

  std::optional<platform::StreamScope> scope_;
  std::list<platform::StreamBuffer> on_gpu_;
  std::list<std::vector<char>> on_host_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> copies_;  ///< By address and size.
};

}  // namespace anytile::runtime
