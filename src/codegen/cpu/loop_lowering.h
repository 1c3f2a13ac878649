// Tiles as loops for the C compiler to vectorise.
//
// Most tiles are never stored. An element-wise operation, a broadcast or a transpose is only a rule
// for computing an element from its coordinates, applied inside the loop of whatever consumes it: a
// store, a reduction, a product, or a value carried by control flow. A tile gets a buffer in the
// thread's workspace only when it must exist, or when computing it twice would cost more.
//
// A whole tile of an array that the kernel does not change is read where it lies: its buffer is the
// array itself. Edge tiles are padded into the workspace, so that no consumer needs a mask.
#pragma once

#include <map>

#include "codegen/emit/lowering.h"
#include "codegen/emit/source_writer.h"
#include "passes/index_facts.h"
#include "passes/memory_effects.h"

namespace anytile::codegen::cpu {

using Coordinates = std::vector<Expr>;

struct Buffer {
  Expr pointer;
  std::vector<Expr> strides;
  bool is_own = true;  ///< Row-major, in the workspace, and of no other value.

  Expr at(const Coordinates& coordinates) const;
};

class LoopLowering final : public Lowering {
 public:
  LoopLowering(const passes::Dataflow& dataflow, const Target& target);

  /// The text of the entry and the functions that it calls.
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

  // loop_lowering.cpp
  void lower_tile_op(const ir::Op& op) override;
  void jump(JumpKind kind) override { out_.line(jump_statement(kind)); }
  void set_location(const ir::Location& location) override { out_.set_location(location); }
  void declare_tile(ir::Value value) override;
  void alias_tile(ir::Value value, ir::Value variable) override { buffers_[value] = buffers_[variable]; }
  void assign_tiles(std::span<const passes::Flow> flows) override;

  void for_each(const Nest& nest, const Body& body);
  Buffer allocate(ir::Element element, const ir::Shape& shape);
  void fill(const Buffer& buffer, ir::Value value);
  /// Records that `buffer` holds `value`.
  void bind(ir::Value value, Buffer buffer);
  Expr element(ir::Value value, const Coordinates& at);
  Expr compute_element(const ir::Op& op, const Coordinates& at);
  Coordinates source_coordinates(const ir::Op& op, const Coordinates& at);
  bool is_reused(ir::Value value) const;
  void lower_cat(const ir::Op& op);

  // memory.cpp
  void lower_view_load(const ir::Op& op);
  void lower_view_store(const ir::Op& op);
  void lower_atomic(const ir::Op& op);
  void lower_pointer_access(const ir::Op& op);
  void access_masked(const ir::Op& op, const Coordinates& at, const Buffer& loaded);

  // reductions.cpp
  void lower_reduction(const ir::Op& op);
  void reduce_inner_axis(const ir::Op& op, const std::vector<Buffer>& totals);

  // products.cpp
  void lower_product(const ir::Op& op);

  const Target& target_;
  passes::MemoryEffects effects_;
  passes::IndexFacts facts_;
  SourceWriter out_;
  std::map<std::string, std::string> functions_;  ///< By name.
  ir::ValueMap<std::optional<Buffer>> buffers_;
  ir::ValueMap<int> costs_;  ///< Of computing one element of a tile that has no buffer.
  /// For each open scope, the elements that already have a name there.
  std::vector<std::map<std::pair<ir::Value, Coordinates>, Expr>> named_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace anytile::codegen::cpu
