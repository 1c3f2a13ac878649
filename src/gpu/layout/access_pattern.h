#pragma once

#include "analysis/index_facts.h"
#include "gpu/layout/layout.h"

namespace anytile::gpu {

constexpr int64_t kSectorBytes = 32, kLineBytes = 128;

/// How the elements of a load or store lie in global memory, as far as is known.
class AccessPattern {
 public:
  AccessPattern(const analysis::Dataflow& dataflow, const analysis::IndexFacts& facts, const ir::Op& access);

  /// The layout that suits this access best.
  Layout coalesced(ThreadShape threads) const { return blocked_layout(order_, max_width_, threads); }
  /// `layout`, with its registers in the order of memory.
  Layout in_memory_order(const Layout& layout) const { return layout.leading_with(order_); }
  /// `layout`, after its lanes have traded elements so that each has whole vectors, as far as they can.
  Layout widened(Layout layout) const;
  /// How many elements one instruction moves, for a layout in memory order.
  int64_t width(const Layout& layout) const;
  /// The same for the coalesced layout, where no edge or mask may cut what it moves.
  int64_t uncut_width(ThreadShape threads) const { return std::min(width(coalesced(threads)), uniform_run_); }
  /// The same for cp.async, which fills what lies past the edge of a view with zeros.
  int64_t copy_width(ThreadShape threads) const {
    return is_view_ ? width(coalesced(threads)) : uncut_width(threads);
  }
  size_t nearest_axis() const { return nearest_axis_; }
  /// Runs of this length are known to be neighbours in memory,
  int64_t contiguous_run() const { return contiguous_run_; }
  /// and those of this length also to start at a multiple of their size, up to 16 bytes.
  int64_t aligned_run() const { return max_width_; }
  /// Runs of this length are enabled or disabled as one.
  int64_t uniform_run() const { return uniform_run_; }
  /// A run of this length is enabled if both its ends are.
  int64_t convex_run() const { return convex_run_; }

  /// How many aligned pieces of so many bytes one instruction of a warp touches.
  int64_t pieces_touched(const Layout& layout, int64_t bytes) const;

  /// Roughly, the cycles that a warp keeps the memory pipeline busy.
  int64_t cost(const Layout& layout) const;

 private:
  std::vector<uint32_t> order_;  ///< The bits of a position, from the nearest in memory to the farthest.
  int element_bytes_;
  bool is_view_;
  size_t nearest_axis_ = 0;
  int64_t contiguous_run_ = 1;
  int64_t max_width_ = 1;
  int64_t uniform_run_ = 1;
  int64_t convex_run_ = 1;
};

}  // namespace anytile::gpu
