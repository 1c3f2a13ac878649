// Merges a view's last axis with the one before it, where its rows are shorter than a vector and follow each
// other in memory. A [16, 64, 4] tile of bytes is then moved as [16, 256], 16 bytes at a time.
//
// That needs the last extent and the stride before it to equal the tile's last extent. Where only the launch
// knows, the kernel tests its parameters once and runs one of two copies of its body. Specialising on them
// instead would compile again for each small shape, and a bundle would refuse the others.
#include <set>

#include "analysis/index_facts.h"
#include "support/support.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using analysis::Dimension;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;

constexpr int64_t kVectorBytes = 16;

/// Parameters, each with a value that it must have.
using Guard = std::set<std::pair<Value, int64_t>>;

bool has_short_rows(const analysis::Dataflow& dataflow, const Op& op) {
  if (op.code != Opcode::LoadView && op.code != Opcode::StoreView) return false;
  const Type& tile = dataflow.function().type(analysis::accessed_tile(op));
  return tile.rank() >= 2 && tile.shape.back() > 1 && tile.shape[tile.rank() - 2] > 1 &&
         tile.shape.back() * tile.element.bytes() < kVectorBytes &&
         analysis::accessed_view(dataflow, op).axes.back().stride.is(1);
}

/// What must hold for the rows of an access to be dense. Nothing if they are not, or if no test of a
/// parameter can tell.
std::optional<Guard> guard_for(const analysis::Dataflow& dataflow, const analysis::IndexFacts& facts,
                               const Op& access) {
  const std::vector<analysis::ViewAxis> axes = analysis::accessed_view(dataflow, access).axes;
  const analysis::ViewAxis &row = axes.back(), &before = axes[axes.size() - 2];
  // An i64 extent could overflow when it is multiplied.
  if (facts[row.index].lowest != 0 || facts[row.index].highest != 0 ||
      (before.extent.value ? dataflow.function().type(before.extent.value).scalar() == Scalar::I64
                           : before.extent.constant > INT32_MAX))
    return std::nullopt;
  Guard guard;
  for (const Dimension dimension : {row.extent, before.stride}) {
    if (dimension.is(row.tile)) continue;
    if (!dimension.value || facts.divisibility(dimension) > row.tile) return std::nullopt;
    const analysis::TileFacts& range = facts[dimension.value];
    if (range.lowest == row.tile && range.highest == row.tile) continue;
    if (range.lowest > row.tile || range.highest < row.tile || !dataflow.parameter(dimension.value))
      return std::nullopt;
    guard.emplace(dataflow.without_assumptions(dimension.value), row.tile);
  }
  return guard;
}

void merge(const analysis::Dataflow& dataflow, const Op& access, Rewriter& out) {
  analysis::View view = analysis::accessed_view(dataflow, access);
  const int64_t length = view.axes.back().tile;
  view.axes.pop_back();
  analysis::ViewAxis& merged = view.axes.back();
  merged.stride = {{}, 1};
  merged.tile *= length;
  merged.extent.constant *= length;
  if (merged.extent.value)
    merged.extent.value = out.binary(Opcode::MulI, out.resize(merged.extent.value, Scalar::I64, true),
                                     out.constant(Scalar::I64, length));
  out.replace_with_view_access(access, view.base, view.axes,
                               out.type(analysis::accessed_location(access)).padding);
}

/// A copy of `block` that defines values of its own.
ir::Block renamed(ir::Function& function, ir::Block block) {
  std::map<Value, Value> names;
  const auto rename = [&](std::vector<Value>& values) {
    for (Value& value : values) value = names[value] = function.new_value(function.type(value));
  };
  ir::walk(block, [&](Op& op) {
    for (Value& operand : op.operands)
      if (names.contains(operand)) operand = names.at(operand);
    rename(op.results);
    for (ir::Block& region : op.regions) rename(region.arguments);
  });
  return block;
}

/// Makes the kernel run its body if `guard` holds, and `otherwise` if not.
void branch_on(const Guard& guard, ir::Function& function, const std::vector<Op>& otherwise) {
  std::vector<ir::Block> bodies{{{}, std::exchange(function.body.ops, {})},
                                renamed(function, {{}, otherwise})};
  for (ir::Block& body : bodies) body.ops.back().code = Opcode::Yield;
  Rewriter out(function, function.body);
  Value holds = out.constant(Scalar::I1, 1);
  for (const auto& [parameter, value] : guard)
    holds = out.binary(
        Opcode::AndI, holds,
        out.compare(ir::Predicate::Equal, parameter, out.constant(out.type(parameter).scalar(), value)));
  out.add(Opcode::If, {holds}, {}, {}, std::move(bodies));
  out.add(Opcode::Return, {});
}

}  // namespace

void merge_short_axes(ir::Function& function) {
  bool has_candidate = false, may_branch = nesting_of(function.body) < ir::kMaxNesting;
  const analysis::Dataflow given(function);
  ir::walk(function.body, [&](const Op& op) {
    has_candidate |= has_short_rows(given, op);
    // A kernel with MMAs gains little, and a second copy of its body would need pipelines of its own.
    may_branch &= op.code != Opcode::MmaF && op.code != Opcode::MmaI;
  });
  if (!has_candidate) return;
  const ir::Function original = function;
  const analysis::Dataflow dataflow(original);
  const analysis::IndexFacts facts(original);
  Guard guard;
  rewrite(function, original, [&](const Op& op, Rewriter& out) {
    const std::optional<Guard> own =
        has_short_rows(dataflow, op) ? guard_for(dataflow, facts, op) : std::nullopt;
    if (!own || (!own->empty() && !may_branch)) return false;
    guard.insert(own->begin(), own->end());
    merge(dataflow, op, out);
    return true;
  });
  if (!guard.empty()) branch_on(guard, function, original.body.ops);
  simplify(function);
}

}  // namespace anytile::transform
