#pragma once

#include "gpu/lower/fragment.h"
#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// Where a tile is in shared memory.
struct SharedTile {
  Val buffer;
  LinearMap offsets;          ///< From positions, in elements.
  Val base;                   ///< Bytes to add.
  bool is_unrounded = false;  ///< It holds the f32 that a tf32 tile comes from.
};

/// A pipeline, with the variables that say how far one thread has gone round it.
struct PipelineState {
  Val handle;
  Copy copy = Copy::None;
  int64_t tma_bytes = 0;     ///< In each stage.
  bool needs_fence = false;  ///< wgmma reads what cp.async writes.
  Val mbarriers = {}, numbers = {};
  Val filled = {}, fill_parity = {}, ready = {}, ready_parity = {}, oldest = {};
};

/// The host's map, or else the device's: a slot for each stage of a pipeline, of which one is current.
struct TensorMapState {
  Val host = {};
  Val slots = {}, stages = {}, current = {}, is_stale = {};
};

/// What the lowering of every operation shares: where it adds thread IR, which threads will run that, and
/// what has become of each value of the scheduled IR.
struct Context {
  Context(const ir::Function& scheduled, const Target& machine, ir::Function& threads_program);

  const ir::Type& type(Value value) const { return kernel.type(value); }
  /// A scalar counts as a tile of which every thread has a copy.
  Layout layout_of(Value value) const { return type(value).layout.value_or(default_layout(1, threads)); }

  /// The element of `value` in register `r` of a layout with the threads that hold it. A tile with no
  /// fragment is worked out on the spot.
  Val element(Value value, const Layout& layout, Val r);
  Elements elements(Value value);
  /// The same for one word of a packed fragment.
  Val word(Value value, const Layout& layout, Val number);
  /// Of an element-wise operation.
  Val compute(const Op& op, const Layout& layout, Val r);
  bool has_no_fragment_behind(Value value) const;
  void bind(Value value, const Fragment& fragment);

  /// The row-major position of register `r` in this thread.
  Val position(const Layout& layout, Val r) const {
    return map_bits(layout.threads(), thread) + map_bits(layout.registers, r);
  }
  /// Whether this is the first of the threads that hold the same elements.
  Val is_first_holder(const Layout& layout) const { return equal(thread & layout.threads().ignored(), 0); }
  Val lane() const { return thread % threads.lanes; }
  Val dimension(analysis::Dimension dimension, Scalar scalar);

  const KernelAnalysis kernel;
  const Target& target;
  ThreadBuilder out;
  ThreadShape threads;  ///< Of the role that is being lowered.
  Val thread;           ///< Among those.
  bool is_producer = false;
  int loop_depth = 0;

  ir::ValueMap<Val> scalars;  ///< Also the table of a constant tile.
  ir::ValueMap<std::optional<Fragment>> fragments;
  std::map<Value, SharedTile> shared_tiles;
  std::map<Value, PipelineState> pipelines;
  std::map<Value, TensorMapState> tensor_maps;
  std::map<std::pair<Value, Layout>, int64_t> ownerships;  ///< See Attr::Ownership.
  /// Buffers that the whole kernel shares, made when first needed.
  Val store_boxes, map_scratch, meeting_mbarrier;
  Val meeting_parity;

 private:
  std::map<std::tuple<Value, Layout, Value>, Val> computed_;
};

}  // namespace anytile::gpu
