// Turns tile operations into a ThreadProgram, following the layouts and the pipeline already decided.
#pragma once

#include "gpu/transform/layout_assignment.h"

#include "gpu/thread/thread_program.h"

namespace anytile::codegen::gpu {

/// A tile in registers.
struct Fragment {
  Registers registers;
  Layout layout;
  /// If set, the registers are u32 words that each hold several such elements. It cannot be assigned by
  /// element.
  std::optional<ir::Scalar> packed = {};

  ir::Element element() const { return packed ? ir::Element{*packed} : registers.element; }
  /// The element that register `r` of `wanted` has. The two layouts have the same threads.
  Expr at(const Layout& wanted, const Expr& r) const;
};

/// What to XOR into every offset of a SharedTile.
struct Shift {
  uint32_t constant;
  Expr variable;
  uint32_t variable_bits;  ///< Those that `variable` may set.
};

/// Where a tile is in shared memory.
struct SharedTile {
  size_t buffer;
  LinearMap offsets;          ///< From positions, in elements.
  Expr base = {};             ///< Bytes to add.
  bool is_unrounded = false;  ///< It holds the f32 that a tf32 tile comes from.

  /// In bytes, of a thread's register `r`.
  Expr offset(const Layout& layout, int element_bytes, const Expr& r, const Shift& shift = {}) const;
  LinearMap lane_offsets(const Layout& layout, int element_bytes) const {
    return layout.lanes.then(offsets).scaled(element_bytes);
  }
  /// By the positions of the coordinate `inner + outer`, where `outer` is a multiple of `step`.
  Shift shift(const LinearMap& positions, uint32_t inner, const Expr& outer, int64_t step) const;
};

class ThreadLowering final : public Lowering {
 public:
  enum class Role : uint8_t { Compute, Producer };

  /// The producer is lowered second, from its own function, into the same program.
  ThreadLowering(const KernelAnalysis& kernel, const Target& target, const Schedule& schedule,
                 const LayoutAssignment& layouts, Role role, ThreadProgram& program);

  void run();

  void statement(std::string text) override { add(Code{std::move(text)}); }
  void open(ScopeKind kind, std::string header) override;
  void otherwise() override;
  void close() override;

 private:
  /// Gives the element in register `r` of a layout.
  using Elements = std::function<Expr(const Layout& layout, const Expr& r)>;

  struct OpenScope {
    Statement statement;
    bool in_otherwise = false;
    std::map<std::tuple<ir::Value, Layout, Expr>, Expr> named = {};
    std::multimap<ir::Value, Fragment> converted = {};
  };

  // thread_lowering.cpp
  void lower_op(const ir::Op& op) override;
  void lower_tile_op(const ir::Op& op) override;
  void jump(JumpKind kind) override { add(Jump{kind}); }
  void set_location(const ir::Location& location) override;
  void declare_tile(ir::Value value) override;
  void alias_tile(ir::Value value, ir::Value variable) override { fragments_[value] = fragments_[variable]; }
  void assign_tiles(std::span<const analysis::Flow> flows) override;

  void add(decltype(Statement::what) what);
  bool is_in_loop() const;
  bool stays_rolled(int64_t count) const;
  /// Of the innermost open scope.
  void set_trips(int64_t trips) { std::get<Scope>(scopes_.back().statement.what).trips = trips; }
  /// Loops over first, first + step, ... below `count`.
  void repeat(int64_t count, int64_t step, const std::function<void(const Expr&)>& body);
  /// Whether `count` such elements are better kept packed. The platform's compiler would give each a
  /// register.
  static bool fills_words(ir::Element element, int64_t count);
  Fragment declare_fragment(std::string name, ir::Element element, const Layout& layout,
                            bool is_packed = false);
  Fragment fill_fragment(std::string name, ir::Element element, const Layout& layout,
                         const Elements& elements);
  /// `elements` gives bits, which are put side by side in words.
  Fragment fill_packed(std::string name, ir::Scalar scalar, const Layout& layout, const Elements& elements);
  /// Does any conversions now that `element` will need. That must happen outside loops over registers.
  void prepare(ir::Value value, const Layout& layout);
  Expr element(ir::Value value, const Layout& layout, const Expr& r);
  Elements prepared_elements(ir::Value value, const Layout& layout);
  const Fragment* find_fragment(ir::Value value, const Layout& layout) const;
  /// The layout in which `value` can be had without conversion, if there is one.
  Layout natural_layout(ir::Value value) const;
  /// Makes `fragment` the value of `value`, in the layout assigned to it.
  void bind(ir::Value value, const Fragment& fragment);
  static Expr position(const Layout& layout, const Expr& r);

  // elementwise.cpp
  void lower_elementwise(const ir::Op& op);
  Expr compute_element(const ir::Op& op, const Layout& layout, const Expr& r);
  bool divides_by_few_values(const ir::Op& op, const Layout& layout) const;
  int64_t divisors_in_a_thread(const ir::Op& op, const Layout& layout) const;
  void lower_shared_division(const ir::Op& op, const Layout& layout);
  void divide_in_rolled_loop(const ir::Op& op, const Layout& layout, const Registers& quotients);
  void lower_narrowing_in_pairs(const ir::Op& op, const Layout& layout);

  // conversions.cpp
  Fragment convert(const Fragment& from, const Layout& to);
  Fragment convert_through_shared(const Fragment& from, const Layout& to);
  size_t add_buffer(SharedBuffer buffer);
  void write_shared(const SharedTile& tile, ir::Element element, const Layout& layout,
                    const Elements& elements);
  Fragment read_shared(const SharedTile& tile, ir::Element element, const Layout& layout,
                       const Shift& shift = {});
  void lower_cat_or_extract(const ir::Op& op);

  // global_memory.cpp
  struct Addressing;
  void lower_access(const ir::Op& op);
  void lower_atomic(const ir::Op& op);
  void copy_to_shared(const ir::Op& load, const SharedTile& tile);
  void copy_to_registers(const ir::Op& load, const Fragment& fragment);
  void prefetch_for_later_block(const ir::Op& load, const Addressing& addressing, int64_t registers,
                                int64_t width);
  Addressing addressing_of(const ir::Op& op, const Layout& layout);
  Addressing view_addressing(const ir::Op& op, const Layout& layout);
  Addressing pointer_addressing(const ir::Op& op, const Layout& layout);

  // reductions.cpp
  using Fragments = std::vector<Fragment>;
  void lower_reduce(const ir::Op& op);
  void lower_scan(const ir::Op& op);
  Fragments identities(const ir::Op& op, const Layout& layout);
  Fragments reduce_registers(const ir::Op& op, const Layout& layout, uint32_t positions,
                             const std::vector<Elements>& inputs);
  void reduce_lanes(const ir::Op& op, Fragments& totals, uint32_t positions);

  // scalar_products.cpp
  void lower_scalar_product(const ir::Op& op);
  size_t open_thread_channel(bool feeds_wgmma);

  // warp_products.cpp
  void lower_warp_product(const ir::Op& op);
  /// Writes a factor to a buffer of `channel`, unless it is in shared memory already.
  SharedTile share_factor(const ir::Op& product, size_t which, const Layout& wanted, size_t channel,
                          bool is_for_ldmatrix);
  Registers read_words(const SharedTile& tile, const MatrixInstruction& instruction, const Layout& layout,
                       const Shift& shift);

  // copy_loops.cpp
  void lower_copying_loop(const ir::Op& loop);
  SharedTile place_copied_tile(const ir::Op& load, size_t channel);
  void start_iteration(const ir::Op& loop) override;
  void copy_next_iteration(const ir::Op& loop);
  /// For statements that stand apart from the operation that they serve.
  void attribute_to(const ir::Op& op);

  // wgmma.cpp
  struct Operands;
  void lower_wgmma(const ir::Op& op);
  Wgmma::Factor stage_factor(const ir::Op& op, size_t factor, std::optional<size_t> channel);
  void issue(const ir::Op& op, const Operands& operands, const Registers& into, int64_t first,
             int64_t first_depth, int64_t depths, bool overwrites);
  void add_partial_sums(const ir::Op& op, const Operands& operands, const Registers& sums);
  /// Waits for the running products that `op` cannot go on without.
  void await_products_for(const ir::Op& op);
  /// Waits for the oldest `count` of them.
  void finish_products(size_t count);

  // pipeline.cpp
  void declare_pipeline();
  void lower_staged_load(const ir::Op& op);
  void copy_boxes(const ir::Op& op, const Expr& stage);
  void define_for_neighbour(const ir::Op& op);

  /// Where `value` is, if it is a staged tile or another way to index one.
  SharedTile staged_tile(ir::Value value) const;
  bool is_read_in_place(ir::Value value) const {
    return schedule_.pipeline.is_read_in_place(kernel_.sources[value].held);
  }
  void lower_tensor_store(const ir::Op& op, const TensorAccess& access);
  void write_matrices(const SharedTile& tile, ir::Scalar scalar, const Layout& layout,
                      const Elements& elements);
  void lower_overlapped_loop(const ir::Op& op);
  void finish_overlapped_iteration(const ir::Op& loop);

  void release(const LoadBatch& batch, const ir::Op* finished_product = nullptr);
  void release_after(const ir::Op& op);
  void release_late(const ir::Op& loop);
  bool is_in_overlapped_loop(const ir::Op& op) const;
  size_t tensor_map_index(const TensorMapPlan& map);
  std::vector<Expr> tensor_coordinates(const ir::Op& op, const TensorAccess& access);

  const KernelAnalysis& kernel_;
  const Schedule& schedule_;
  const LayoutAssignment& layouts_;
  Role role_;
  ThreadProgram& program_;
  std::vector<OpenScope> scopes_;
  ir::Location location_;
  ir::Value origin_;
  bool combines_in_memory_ = false;
  ir::ValueMap<std::optional<Fragment>> fragments_;

  struct StagedTile {
    size_t batch = 0;
    size_t buffer = 0;
  };
  std::map<ir::Value, StagedTile> staged_;
  std::set<ir::Value> read_by_threads_;  ///< Among those.
  std::vector<Expr> stages_;             ///< For each batch, the variable that numbers its stage.
  Expr has_iterated_;                    ///< In an overlapped loop.
  std::optional<size_t> store_buffer_;
  ir::ValueMap<uint8_t> varies_;          ///< From block to block.
  std::map<ir::Value, Expr> neighbours_;  ///< The scalars that differ in the other block of the cluster.

  /// The names of the variables with which a loop goes round its ring.
  struct OpenRing {
    size_t channel = 0;
    Expr counter, filled_stage, read_stage;
  };
  std::map<const ir::Op*, OpenRing> rings_;
  std::map<ir::Value, SharedTile> copied_;
  std::map<const ir::Op*, Fragment> loaded_ahead_;

  struct RunningProduct {
    const ir::Op* op;
    Registers sums;
    std::vector<const LoadBatch*> releases = {};  ///< Those that wait for it.
    bool hides_work = false;
  };
  std::vector<RunningProduct> running_;  ///< All from one block, the oldest first.
};

}  // namespace anytile::codegen::gpu
