// Tiles as loops for the C compiler to vectorise.
//
// Most tiles are never materialised. An element-wise operation or a broadcast is only a rule for computing an
// element from its coordinates, applied inside the loop of whatever consumes it: a store, a reduction, an
// MMA, or a value carried by control flow. A tile gets a buffer in the thread's workspace only when it must
// exist, or when rematerialising it would cost more.
//
// A whole tile of a read-only array is read in place: its buffer is the array itself. Edge tiles are padded
// into the workspace, so that no consumer needs a mask.
#pragma once

#include <map>

#include "analysis/index_facts.h"
#include "codegen/emit/lowering.h"
#include "codegen/emit/source_writer.h"
#include "codegen/inspector.h"
#include "cpu/buffer.h"
#include "cpu/microkernel.h"
#include "cpu/operand_reuse.h"
#include "cpu/polls.h"
#include "cpu/strips.h"

namespace anytile::codegen::cpu {

class LoopLowering final : public Lowering {
 public:
  LoopLowering(const analysis::Dataflow& dataflow, const Target& target, Inspector* inspector);

  /// Returns the source of the entry function.
  std::string lower_kernel(std::string_view entry);
  int64_t workspace_bytes() const { return workspace_bytes_; }

  void statement(std::string text) override { out_.line(text); }
  void open(ScopeKind kind, std::string header) override;
  void otherwise() override;
  void close() override;

 private:
  struct Nest {
    ir::Shape shape;
    std::vector<Expr> limits = {};     ///< Instead of the shape's extents.
    std::optional<size_t> inner = {};  ///< The axis to run fastest, if not the last.
    bool independent = true;           ///< Whether the inner loop's iterations may overlap.
  };
  using Body = std::function<void(const Coordinates&)>;
  using Elements = std::function<Expr(const Coordinates&)>;
  /// Emits code that runs at intervals while a run is written. It is given the number of elements so far.
  using Progress = std::function<void(const Expr&)>;

  // entry.cpp
  /// Grouped rasterisation: tile blocks cover `width` ids along `axis`, x or y, before a step along the
  /// other.
  struct RasterGroups {
    size_t axis;
    int64_t width;
  };
  std::optional<RasterGroups> choose_raster_groups() const;
  /// Reserves space in the workspace. The pointer is in scope in the whole entry function.
  Expr reserve(std::string_view stem, std::string_view c_type, int64_t bytes);

  // loop_lowering.cpp
  void lower_op(const ir::Op& op) override;
  void lower_tile_op(const ir::Op& op) override;
  void jump(JumpKind kind) override { out_.line(jump_statement(kind)); }
  void set_location(const ir::Location& location) override { out_.set_location(location); }
  void start_iteration(const ir::Op& loop) override { polls_.start_iteration(loop); }
  void declare_tile(ir::Value value) override;
  void alias_tile(ir::Value value, ir::Value variable) override { buffers_[value] = buffers_[variable]; }
  void assign_tiles(std::span<const analysis::Flow> flows) override;

  void lower_strip(const Strip& strip);
  void lower_rule(const ir::Op& op);
  void lower_cat(const ir::Op& op);
  Buffer allocate(ir::Element element, const ir::Shape& shape);
  Buffer allocate_for(ir::Value value);
  /// Records that `buffer` holds `value`.
  void bind(ir::Value value, Buffer buffer);
  Expr element(ir::Value value, const Coordinates& at);
  Expr compute_element(const ir::Op& op, const Coordinates& at);
  Coordinates source_coordinates(const ir::Op& op, const Coordinates& at) const;
  bool is_reused(ir::Value value) const;

  // loops.cpp
  /// Loops over a tile, or over those of its rows that are in the current strip.
  void for_each(const Nest& nest, const Body& body);
  void repeat(const Expr& count, bool independent, const std::function<void(const Expr&)>& body);
  /// Cuts the axis `nest.inner` into runs that fit in L1. The last run may reach past the axis's limit.
  void for_each_run(Nest nest, const std::function<void(const Run&)>& body);
  /// Writes a run of `elements` to the pointer `to`. They are computed from `source`, which is prefetched.
  void write_run(const Run& run, ir::Value source, const Expr& to, const Elements& elements,
                 const Progress& progress);
  void write_run(const Run& run, ir::Value value, const Expr& to, const Progress& progress = {});
  /// A pointer to a run of `value`, which is first written to the workspace unless it is contiguous in
  /// memory.
  Expr run_in_memory(const Run& run, ir::Value value);
  void prefetch(const Run& run, ir::Value value, std::set<ir::Value>& seen);
  bool converts_in_bulk(const ir::Op& op) const;
  void fill(const Buffer& buffer, ir::Value value);

  // transposes.cpp
  /// For a reshape or permute, the axis of the result that each axis of the operand becomes, if it stays
  /// whole.
  std::vector<std::optional<size_t>> moved_axes(const ir::Op& op) const;
  std::optional<Buffer> rearranged_buffer(const ir::Op& op) const;
  /// The axis along which the memory behind `value` is contiguous.
  std::optional<size_t> fastest_axis(ir::Value value) const;
  std::optional<size_t> inherited_axis(const ir::Op& op) const;
  bool needs_transposing(ir::Value value, size_t axis) const;
  Buffer transposed(ir::Value value, size_t axis);
  /// Runs `body` with `value` contiguous along `axis`, if a transpose can make it so.
  void along(size_t axis, ir::Value value, const std::function<void()>& body);
  /// Transposes a new `value` to row-major, unless its users can better choose the order themselves.
  void settle_order(ir::Value value);
  bool is_all_in_one_order() const;

  // memory.cpp
  void lower_view_load(const ir::Op& op);
  void copy_with_padding(const Buffer& to, const Buffer& array, const analysis::View& view,
                         const TileWindow& window);
  Expr distance_in_stream(const ir::Op& load) const;
  Expr distance_to_next_tile(const ir::Op& load, const analysis::View& view, const TileWindow& window) const;
  void lower_view_store(const ir::Op& op);
  /// Writes the first `count` elements of `run`.
  void store_run(const ir::Op& store, const Run& run, const Expr& to, const Expr& count);
  Expr should_stream(const ir::Op& store);
  void lower_atomic(const ir::Op& op);
  void lower_pointer_access(const ir::Op& op);
  void access_masked(const ir::Op& op, const Coordinates& at, const Buffer& loaded);

  // reductions.cpp
  void lower_reduction(const ir::Op& op);
  std::string_view row_helper(const ir::Op& op) const;
  void combine_rows_by(std::string_view helper, const ir::Op& op, const Buffer& result);
  void reduce_inner_axis(const ir::Op& op, const std::vector<Buffer>& totals);

  // mma.cpp
  /// Pairs of packed (A, B) operands that wait for one call of the microkernel.
  struct Queue {
    Expr a_operands, b_operands, count;
    int64_t capacity = 1;
    std::array<Expr, 2> wanted = {};
    Expr flush = {};  ///< The statement that multiplies them.
    /// A float accumulation over a long K is cut into runs of this many flushes, whose totals are added up in
    /// `earlier`.
    int64_t flushes_in_run = 0;
    Expr flushes = {}, earlier = {};
    Expr finish = {};  ///< The statement that adds `earlier` to the accumulator after the loop.
  };
  Queue declare_queue(int64_t capacity);
  /// How many rows and columns of `accumulator` are used. Empty where all may be.
  std::array<Expr, 2> wanted_part(ir::Value accumulator);
  void lower_mma_loop(const ir::Op& loop);
  Expr end_of_run(Queue& queue, const Microkernel& kernel, const Expr& accumulator);
  void lower_mma(const ir::Op& op);
  Expr packed_operand(const ir::Op& op, size_t operand, const Microkernel& kernel, const Queue& queue,
                      const Expr& batch);
  void pack(const ir::Op& op, size_t operand, const Microkernel& kernel, const Expr& to, const Expr& batch);

  const Target& target_;
  Inspector* inspector_;
  analysis::MemoryEffects effects_;
  analysis::IndexFacts facts_;
  OperandReuse reuse_;
  std::optional<RasterGroups> raster_groups_;
  std::vector<Strip> strips_;
  bool keeps_order_;  ///< All arrays lie the same way, so nothing is transposed.

  Polls polls_{*this};
  SourceWriter out_, declarations_;
  int64_t workspace_bytes_ = kCacheLine;           ///< See LaunchPlan.
  std::vector<std::pair<Expr, int64_t>> cleared_;  ///< What each launch starts as zeros, with its bytes.
  bool streams_ = false, uses_tiles_ = false;

  ir::ValueMap<std::optional<Buffer>> buffers_;
  ir::ValueMap<int> costs_;                      ///< Of computing one element of a tile that has no buffer.
  ir::ValueMap<std::optional<size_t>> fastest_;  ///< The contiguous axis behind a tile that has no buffer.
  /// For each open scope, the elements that already have a name there.
  std::vector<std::map<std::pair<ir::Value, Coordinates>, Expr>> named_;
  std::set<Expr> prefetched_;  ///< By pointer.
  std::map<const ir::Op*, std::vector<Expr>>
      places_;  ///< For each view load, the tags that identify what it read.
  std::map<const ir::Op*, Queue> queues_;

  const Strip* strip_ = nullptr;
  Expr first_row_;  ///< Of the current strip.
};

}  // namespace anytile::codegen::cpu
