#include "gpu/layout/warp_mma.h"
#include "gpu/transform/layout_solver.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::gpu {
namespace {

using transform::Rewriter;

/// Copies a kernel with the solver's layouts in its types.
class LayoutWriter {
 public:
  LayoutWriter(ir::Function& function, const KernelAnalysis& original, const Target& target)
      : function_(function),
        original_(original),
        target_(target),
        solution_(solve_layouts(original, target)) {}

  ir::Block copy(const ir::Block& from, const Op* parent = nullptr, const Op* loop = nullptr) {
    ir::Block block{from.arguments, {}};
    Rewriter out(function_, block);
    versions_.emplace_back();
    for (const Value argument : from.arguments) settle(argument);
    for (const Op& op : from.ops) {
      out.stand_for(op);
      Op copied{op.code, operands_for(op, parent, loop, out), op.results, op.attrs, {}, op.location};
      for (const ir::Block& region : op.regions)
        copied.regions.push_back(copy(region, &op, op.is_loop() ? &op : loop));
      out.append(std::move(copied));
      for (const Value result : op.results) {
        if (!original_.sources.is_materialised(result)) continue;
        function_.types[result.id].layout = made_in(op, result);
        // At once, rather than in a loop that uses it.
        versions_.back().emplace(result, result);
        homes_[result] = result;
        homes_[result] = in_layout(result, solution_.tiles.at(result), out);
      }
    }
    versions_.pop_back();
    return block;
  }

 private:
  const ir::Shape& shape_of(Value value) const { return original_.type(value).shape; }
  bool takes_layout(Value value) const {
    return value && original_.type(value).is_tile() && original_.type(value).size() > 1;
  }

  void settle(Value argument) {
    if (!original_.sources.is_materialised(argument)) return;
    function_.types[argument.id].layout = solution_.tiles.at(argument);
    versions_.back().emplace(argument, argument);
    homes_[argument] = argument;
  }

  Layout made_in(const Op& op, Value result) const {
    const auto own = solution_.operations.find(&op);
    if (own == solution_.operations.end()) return solution_.tiles.at(result);
    if (op.code == Opcode::Reduce)
      return own->second.then(dropping_axis(shape_of(op.operands[0]), op.attrs.get<size_t>(Attr::Axis)))
          .compact();
    if (op.code == Opcode::Cat)
      return completed(own->second.then(embedding(shape_of(op.operands[0]), shape_of(result))),
                       original_.type(result).size());
    return own->second;
  }

  /// `value` as threads of `layout` hold it. A rematerialised tile stays as it is.
  Value in_layout(Value value, const Layout& layout, Rewriter& out) {
    if (!takes_layout(value) || original_.sources.is_rematerialised(value)) return value;
    for (const auto& scope : versions_)
      for (auto [entry, end] = scope.equal_range(value); entry != end; ++entry)
        if (function_.type(entry->second).layout.value_or(Layout{}).same_threads(layout))
          return entry->second;
    Value made;
    if (original_.sources.is_materialised(value)) {
      made = out.make(Opcode::ConvertLayout, {homes_.at(value)}, with_layout(value, layout));
    } else {
      const Op& op = *original_.dataflow.definition(value);
      const Value operand =
          in_layout(op.operands[0], layout.then(source_positions(original_.function, op)).compact(), out);
      made = out.make(op.code, {operand}, with_layout(value, layout), op.attrs);
    }
    versions_.back().emplace(value, made);
    return made;
  }

  /// The same, for the operand whose type tells an operation which layout to work in.
  Value with_type_of(Value value, const Layout& layout, Rewriter& out) {
    return takes_layout(value) && original_.sources.is_rematerialised(value)
               ? out.make(Opcode::ConvertLayout, {value}, with_layout(value, layout))
               : in_layout(value, layout, out);
  }

  ir::Type with_layout(Value value, const Layout& layout) const {
    ir::Type type = original_.type(value);
    type.layout = layout;
    return type;
  }

  /// For a user that takes any layout.
  Value as_it_is(Value value, const Op& user, Rewriter& out) {
    if (!takes_layout(value)) return value;
    const TileSources::Source& source = original_.sources[value];
    const bool is_at_hand = source.tile && source.positions.is_permutation();
    return with_type_of(
        value,
        is_at_hand ? solution_.tiles.at(source.tile).then(source.positions.inverse())
                   : default_layout(original_.type(value).size(),
                                    threads_of(original_.dataflow, original_.dataflow.block_of(user))),
        out);
  }

  /// The values that the last operands of `op` go to.
  static std::span<const Value> receivers_of(const Op& op, const Op* parent, const Op* loop) {
    if (op.is_loop()) return op.carried();
    if (op.code == Opcode::Continue && loop) return loop->carried();
    if (op.code == Opcode::Break && loop) return loop->results;
    return op.code == Opcode::Yield && parent && parent->code == Opcode::If ? parent->results
                                                                            : std::span<const Value>();
  }

  std::vector<Value> operands_for(const Op& op, const Op* parent, const Op* loop, Rewriter& out) {
    std::vector<Value> operands = op.operands;
    const auto own = solution_.operations.find(&op);
    if (is_mma(op)) {
      operands[0] = op.attrs.flag(Attr::AInRegisters)
                        ? in_layout(operands[0], layout_of_a(original_.function, op, target_), out)
                        : as_it_is(operands[0], op, out);
      operands[1] = as_it_is(operands[1], op, out);
      for (Value& operand : std::span(operands).subspan(2)) operand = in_layout(operand, own->second, out);
    } else if (own != solution_.operations.end()) {
      const bool has_no_tile_result =
          op.results.empty() || op.code == Opcode::Reduce || !original_.type(op.result()).is_tile();
      for (size_t i = 0; i < operands.size(); ++i)
        operands[i] = has_no_tile_result && i == (op.code == Opcode::StorePtr ? 1 : 0)
                          ? with_type_of(operands[i], own->second, out)
                          : in_layout(operands[i], own->second, out);
    } else if (op.code == Opcode::Extract || op.code == Opcode::SharedStore) {
      operands[0] = as_it_is(operands[0], op, out);
    } else if (op.is_elementwise() && original_.sources.is_materialised(op.result())) {
      for (Value& operand : operands) operand = in_layout(operand, solution_.tiles.at(op.result()), out);
    }
    const std::span<const Value> receivers = receivers_of(op, parent, loop);
    for (size_t i = 0, first = operands.size() - receivers.size(); i < receivers.size(); ++i)
      if (takes_layout(receivers[i]))
        operands[first + i] = in_layout(operands[first + i], solution_.tiles.at(receivers[i]), out);
    return operands;
  }

  ir::Function& function_;
  const KernelAnalysis& original_;
  const Target& target_;
  LayoutSolution solution_;
  std::map<Value, Value> homes_;  ///< Each materialised tile in the layout that the solver gave it.
  /// For each open block, the layouts in which it has a tile.
  std::vector<std::multimap<Value, Value>> versions_;
};

}  // namespace

void assign_layouts(ir::Function& kernel, PassContext& context) {
  const ir::Function original = kernel;
  const KernelAnalysis analysis(original);
  kernel.body = LayoutWriter(kernel, analysis, context.target).copy(original.body);
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
