// Reductions and scans.
#include <algorithm>

#include "cpu/loops.h"
#include "cpu/operations.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Attr;
using ir::Op;
using ir::Value;

/// Independent chains of additions hide their latency.
constexpr int64_t kVectorsInFlight = 4;

template <typename T>
std::vector<T> without(std::vector<T> items, size_t index) {
  items.erase(items.begin() + static_cast<int64_t>(index));
  return items;
}

std::vector<Expr> elements_at(const std::vector<Buffer>& buffers, const Coordinates& at) {
  std::vector<Expr> elements;
  elements.reserve(buffers.size());
  for (const Buffer& buffer : buffers) elements.push_back(buffer.at(at));
  return elements;
}

/// The helper for a common reduction or scan, or empty for any other. A helper keeps its partial totals in
/// registers, which the C compiler would not do.
std::string_view row_helper(Context& context, const Op& op) {
  const Op* combiner = ir::sole_combiner(op);
  const ir::Type& tile = context.type(op.operands[0]);
  const bool is_scan = op.code == ir::Opcode::Scan, is_f64 = tile.scalar() == ir::Scalar::F64;
  if (!combiner || op.operands.size() > 1 || !(tile.scalar() == ir::Scalar::F32 || (is_scan && is_f64)) ||
      tile.shape[op.attrs.get<size_t>(Attr::Axis)] < context.target.vector_bytes / 4 ||
      op.attrs.flag(Attr::Reverse) || combiner->attrs.flag(Attr::PropagateNaN) ||
      combiner->attrs.flag(Attr::FlushToZero) || combiner->rounding() != ir::Rounding::NearestEven)
    return "";
  if (is_scan && combiner->code != ir::Opcode::AddF) return "";
  if (is_scan) return is_f64 ? "at_running_sums_f64" : "at_running_sums_f32";
  switch (combiner->code) {
    case ir::Opcode::AddF: return "at_sum_of";
    case ir::Opcode::MaxF: return "at_max_of";
    case ir::Opcode::MinF: return "at_min_of";
    default: return "";
  }
}

void combine_rows_by(Context& context, std::string_view helper, const Op& op, const Buffer& result) {
  const Value tile = op.operands[0];
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  ir::Shape lines = context.type(tile).shape;
  const int64_t extent = std::exchange(lines[axis], 1), length = std::min(extent, kLongestRun);
  for_each(context, {.shape = lines, .independent = false}, [&](const Coordinates& line) {
    const std::vector<Expr> total{context.out.fresh("total")};
    context.out.emit("{} {} = {};", c_type(context.type(tile).element), total[0],
                     literal(context.type(tile).scalar(), op.attrs.integers(Attr::Identities)[0]));
    repeat(context.out, std::to_string(extent / length), false, [&](const Expr& piece) {
      const Run run{Run{line, axis, extent}.at(format("{} * {}", piece, length)), axis, length};
      const Expr elements = run_in_memory(context, run, tile);
      if (op.code == ir::Opcode::Scan)
        context.out.emit("{0} = {1}({2}, {3}, {4}, {0});", total[0], helper, result.address(run.first),
                         elements, length);
      else
        context.out.combine(op, total, std::vector{format("{}({}, {})", helper, elements, length)}, total);
    });
    if (op.code == ir::Opcode::Reduce) context.out.emit("{} = {};", result.at(without(line, axis)), total[0]);
  });
}

/// Keeps a total for each lane of a few vectors, and folds those in halves at the end.
void reduce_inner_axis(Context& context, const Op& op, const std::vector<Buffer>& totals) {
  const ir::Type& first = context.type(op.operands[0]);
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const int64_t lanes = std::min(
      first.shape[axis], kVectorsInFlight * context.target.vector_bytes / std::max(first.element.bytes(), 4));
  ir::Shape lines = first.shape;
  lines[axis] = 1;
  for_each(context, {.shape = lines, .independent = false}, [&](const Coordinates& line) {
    std::vector<Buffer> partial;
    for (size_t i = 0; i < totals.size(); ++i) {
      const ir::Scalar scalar = context.type(op.operands[i]).scalar();
      context.out.emit("{} {}[{}];", c_type({scalar}),
                       partial.emplace_back(Buffer{context.out.fresh("partial"), {"1"}}).pointer, lanes);
      repeat(context.out, std::to_string(lanes), true, [&](const Expr& lane) {
        context.out.emit("{} = {};", partial[i].at({lane}),
                         literal(scalar, op.attrs.integers(Attr::Identities)[i]));
      });
    }
    repeat(context.out, std::to_string(first.shape[axis] / lanes), false, [&](const Expr& step) {
      repeat(context.out, std::to_string(lanes), false, [&](const Expr& lane) {
        Coordinates at = line;
        at[axis] = format("({} * {} + {})", step, lanes, lane);
        std::vector<Expr> next;
        for (const Value operand : op.operands) next.push_back(context.tiles.element(operand, at));
        context.out.combine(op, elements_at(partial, {lane}), next, elements_at(partial, {lane}));
      });
    });
    for (int64_t half = lanes / 2; half > 0; half /= 2)
      repeat(context.out, std::to_string(half), false, [&](const Expr& lane) {
        context.out.combine(op, elements_at(partial, {lane}),
                            elements_at(partial, {format("{} + {}", lane, half)}),
                            elements_at(partial, {lane}));
      });
    for (size_t i = 0; i < totals.size(); ++i)
      context.out.emit("{} = {};", totals[i].at(without(line, axis)), partial[i].at({"0"}));
  });
}

/// `prefixes` is empty for a reduction.
void combine_in_order(Context& context, const Op& op, const std::vector<Buffer>& totals,
                      const std::vector<Buffer>& prefixes) {
  const ir::Shape& shape = context.type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  for_each(context, {without(shape, axis)}, [&](const Coordinates& at) {
    for (size_t i = 0; i < totals.size(); ++i)
      context.out.emit(
          "{} = {};", totals[i].at(at),
          literal(context.type(op.operands[i]).scalar(), op.attrs.integers(Attr::Identities)[i]));
  });
  for_each(context, {.shape = shape, .independent = ir::row_major_strides(shape)[axis] > 1},
           [&](Coordinates at) {
             if (op.attrs.flag(Attr::Reverse)) at[axis] = format("({} - {})", shape[axis] - 1, at[axis]);
             const std::vector<Expr> so_far = elements_at(totals, without(at, axis));
             std::vector<Expr> next;
             for (const Value operand : op.operands) next.push_back(context.tiles.element(operand, at));
             context.out.combine(op, so_far, next, so_far);
             for (size_t i = 0; i < prefixes.size(); ++i)
               context.out.emit("{} = {};", prefixes[i].at(at), so_far[i]);
           });
}

}  // namespace

void lower_reduction(Context& context, const Op& op) {
  const ir::Shape& shape = context.type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const bool is_scan = op.code == ir::Opcode::Scan, is_inner = ir::row_major_strides(shape)[axis] == 1;
  std::vector<Buffer> totals, prefixes;
  for (const Value result : op.results) {
    totals.push_back(is_scan ? context.tiles.allocate(context.type(result).element, without(shape, axis))
                             : allocate_for(context, result));
    if (is_scan) prefixes.push_back(allocate_for(context, result));
  }

  context.out.nest([&] {
    if (const std::string_view helper = is_inner ? row_helper(context, op) : ""; !helper.empty())
      combine_rows_by(context, helper, op, is_scan ? prefixes[0] : totals[0]);
    else if (is_inner && !is_scan)
      reduce_inner_axis(context, op, totals);
    else
      combine_in_order(context, op, totals, prefixes);
  });
  for (size_t i = 0; i < op.results.size(); ++i)
    context.tiles.bind(op.results[i], is_scan ? prefixes[i] : totals[i]);
}

}  // namespace anytile::codegen::cpu
