#include "runtime/tune/snapshot.h"

#include <cstring>

#include "support/support.h"

namespace anytile::runtime {

Snapshot::Snapshot(Place arrays, void* stream) {
  if (arrays.gpu) scope_.emplace(*arrays.gpu, stream);
  if (scope_ && scope_->is_capturing()) fail("a CUDA graph cannot capture a tuning; tune before the capture");
}

void Snapshot::keep_what_is_written(const analysis::MemoryEffects& effects, const ir::Signature& signature,
                                    ir::Arguments arguments) {
  for (const ir::ArrayParameter& array : signature.arrays) {
    const ir::ByteRange range = ir::ArrayLayout(array, arguments).range();
    const uint64_t bytes = range.size();
    if (!effects.writes(array.origin()) || bytes == 0 || copies_.contains({range.begin, bytes})) continue;
    const uint64_t kept = scope_ ? on_gpu_.emplace_back(*scope_, bytes).address()
                                 : reinterpret_cast<uint64_t>(on_host_.emplace_back(bytes).data());
    copy(kept, range.begin, bytes);
    copies_[{range.begin, bytes}] = kept;
  }
}

void Snapshot::restore() const {
  for (const auto& [original, kept] : copies_) copy(original.first, kept, original.second);
}

void Snapshot::copy(uint64_t to, uint64_t from, uint64_t bytes) const {
  if (scope_) return scope_->enqueue_copy({{from, 0, true}, {to, 0, true}, static_cast<int64_t>(bytes), 1});
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), bytes);
}

}  // namespace anytile::runtime
