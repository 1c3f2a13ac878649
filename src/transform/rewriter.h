#pragma once

#include <functional>

#include "analysis/views.h"
#include "ir/builder.h"

namespace anytile::transform {

/// A builder with the shorthand that rewrites need. Operands of `binary` and the like are broadcast.
class Rewriter : public ir::Builder {
 public:
  Rewriter(ir::Function& function, ir::Block& block)
      : Builder(function, block), function_(function), block_(block) {}

  const ir::Type& type(ir::Value value) const { return function_.type(value); }
  ir::Function& function() const { return function_; }

  ir::Value make(ir::Opcode code, std::vector<ir::Value> operands, const ir::Type& type,
                 ir::Attributes attrs = {}) {
    return add(code, std::move(operands), {type}, std::move(attrs))[0];
  }
  ir::Value constant(ir::Scalar scalar, int64_t bits);
  ir::Value reshape(ir::Value value, ir::Shape shape);
  /// Broadcasts a single element, or a tile of the same rank.
  ir::Value broadcast(ir::Value value, const ir::Shape& shape);
  /// Reshapes a row to lie along `axis` of a tile of this rank.
  ir::Value along(ir::Value row, size_t axis, size_t rank);
  ir::Value iota(ir::Scalar scalar, int64_t length) {
    return make(ir::Opcode::Iota, {}, ir::Type::tile(scalar, {length}));
  }
  /// Converts each element to another type.
  ir::Value convert(ir::Opcode code, ir::Value value, ir::Scalar to, ir::Attributes attrs = {});
  /// Extends or truncates an integer.
  ir::Value resize(ir::Value value, ir::Scalar to, bool is_signed);
  ir::Value binary(ir::Opcode code, ir::Value a, ir::Value b, ir::Attributes attrs = {});
  /// Compares as unsigned integers.
  ir::Value compare(ir::Predicate predicate, ir::Value a, ir::Value b);
  ir::Value select(ir::Value condition, ir::Value a, ir::Value b);
  /// The tile block's linear id, as an i64, with x fastest.
  ir::Value block_number();
  /// Reduces along an axis, with `code` as the combining operation.
  ir::Value reduce(ir::Opcode code, ir::Value value, int64_t axis, uint64_t identity,
                   const ir::Attributes& attrs = {});

  /// A block of what `body` adds at this location. It ends in `yield`, unless `body` ends it.
  ir::Block region(const std::function<void(Rewriter&)>& body);
  /// A branch with no results.
  void when(ir::Value condition, const std::function<void(Rewriter&)>& body);

  /// Adds a complete operation, keeping its result values.
  ir::Op& append(ir::Op op) { return block_.ops.emplace_back(std::move(op)); }
  ir::Op& last() const { return block_.ops.back(); }

  /// Replaces a plain load or store with one of the tile at the indices of `axes` in their view. That tile
  /// holds the same elements in the same order, but may have another shape.
  void replace_with_view_access(const ir::Op& access, ir::Value base,
                                std::span<const analysis::ViewAxis> axes, std::optional<ir::Padding> padding);

  struct Piece {
    size_t axis;
    int64_t count;
    ir::Value number;
  };
  /// Gives `copy` the view and the index for one of the equal pieces of the tile of `access`.
  void narrow_view_access(const analysis::Dataflow& dataflow, const ir::Op& access, ir::Op& copy,
                          const Piece& piece);
  /// Makes the last operation added define the results of `op`, which it replaces.
  void replace_results_of(const ir::Op& op) { block_.ops.back().results = op.results; }

 private:
  ir::Shape common_shape(std::initializer_list<ir::Value> values) const;
  ir::Value fitted(ir::Value value, const ir::Shape& shape) {
    return shape.empty() ? value : broadcast(value, shape);
  }

  ir::Function& function_;
  ir::Block& block_;
};

/// Offers each operation to `replace`, which either adds others in its place and returns true, or returns
/// false. `original` is a copy of `function` that does not change, so analyses of it hold throughout.
void rewrite(ir::Function& function, const ir::Function& original,
             const std::function<bool(const ir::Op&, Rewriter&)>& replace);

/// How many regions enclose the innermost operation of `block`.
int nesting_of(const ir::Block& block);

/// The integer type of the same width.
ir::Scalar integer_like(ir::Scalar scalar);

}  // namespace anytile::transform
