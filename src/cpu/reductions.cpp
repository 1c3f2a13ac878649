// Reductions and scans.
#include "cpu/loop_lowering.h"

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

}  // namespace

void LoopLowering::lower_reduction(const Op& op) {
  const ir::Shape& shape = type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const bool is_scan = op.code == ir::Opcode::Scan, is_inner = ir::row_major_strides(shape)[axis] == 1;
  std::vector<Buffer> totals, prefixes;
  for (const Value result : op.results) {
    totals.push_back(is_scan ? allocate(type(result).element, without(shape, axis)) : allocate_for(result));
    if (is_scan) prefixes.push_back(allocate_for(result));
  }

  if (const std::string_view helper = is_inner ? row_helper(op) : ""; !helper.empty()) {
    combine_rows_by(helper, op, is_scan ? prefixes[0] : totals[0]);
  } else if (is_inner && !is_scan) {
    reduce_inner_axis(op, totals);
  } else {
    for_each({without(shape, axis)}, [&](const Coordinates& at) {
      for (size_t i = 0; i < totals.size(); ++i)
        emit("{} = {};", totals[i].at(at),
             literal(type(op.operands[i]).scalar(), op.attrs.integers(Attr::Identities)[i]));
    });
    for_each({.shape = shape, .independent = !is_inner}, [&](Coordinates at) {
      if (op.attrs.flag(Attr::Reverse)) at[axis] = format("({} - {})", shape[axis] - 1, at[axis]);
      const std::vector<Expr> so_far = elements_at(totals, without(at, axis));
      std::vector<Expr> next;
      for (const Value operand : op.operands) next.push_back(element(operand, at));
      combine(op, so_far, next, so_far);
      for (size_t i = 0; i < prefixes.size(); ++i) emit("{} = {};", prefixes[i].at(at), so_far[i]);
    });
  }
  for (size_t i = 0; i < op.results.size(); ++i) bind(op.results[i], is_scan ? prefixes[i] : totals[i]);
}

/// The helper for a common reduction or scan, or empty for any other. A helper keeps its partial totals in
/// registers, which the C compiler would not do.
std::string_view LoopLowering::row_helper(const Op& op) const {
  const Op* combiner = ir::sole_combiner(op);
  const ir::Type& tile = type(op.operands[0]);
  const bool is_scan = op.code == ir::Opcode::Scan, is_f64 = tile.scalar() == ir::Scalar::F64;
  if (!combiner || op.operands.size() > 1 || !(tile.scalar() == ir::Scalar::F32 || (is_scan && is_f64)) ||
      tile.shape[op.attrs.get<size_t>(Attr::Axis)] < target_.vector_bytes / 4 ||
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

void LoopLowering::combine_rows_by(std::string_view helper, const Op& op, const Buffer& result) {
  const Value tile = op.operands[0];
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  ir::Shape lines = type(tile).shape;
  const int64_t extent = std::exchange(lines[axis], 1), length = std::min(extent, kLongestRun);
  for_each({.shape = lines, .independent = false}, [&](const Coordinates& line) {
    const std::vector<Expr> total{fresh("total")};
    emit("{} {} = {};", c_type(type(tile).element), total[0],
         literal(type(tile).scalar(), op.attrs.integers(Attr::Identities)[0]));
    repeat(std::to_string(extent / length), false, [&](const Expr& piece) {
      const Run run{Run{line, axis, extent}.at(format("{} * {}", piece, length)), axis, length};
      const Expr elements = run_in_memory(run, tile);
      if (op.code == ir::Opcode::Scan)
        emit("{0} = {1}({2}, {3}, {4}, {0});", total[0], helper, result.address(run.first), elements, length);
      else
        combine(op, total, std::vector{format("{}({}, {})", helper, elements, length)}, total);
    });
    if (op.code == ir::Opcode::Reduce) emit("{} = {};", result.at(without(line, axis)), total[0]);
  });
}

/// Keeps a total for each lane of a few vectors, and folds those in halves at the end.
void LoopLowering::reduce_inner_axis(const Op& op, const std::vector<Buffer>& totals) {
  const ir::Type& first = type(op.operands[0]);
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const int64_t lanes = std::min(
      first.shape[axis], kVectorsInFlight * target_.vector_bytes / std::max(first.element.bytes(), 4));
  ir::Shape lines = first.shape;
  lines[axis] = 1;
  for_each({.shape = lines, .independent = false}, [&](const Coordinates& line) {
    std::vector<Buffer> partial;
    for (size_t i = 0; i < totals.size(); ++i) {
      const ir::Scalar scalar = type(op.operands[i]).scalar();
      emit("{} {}[{}];", c_type({scalar}), partial.emplace_back(Buffer{fresh("partial"), {"1"}}).pointer,
           lanes);
      repeat(std::to_string(lanes), true, [&](const Expr& lane) {
        emit("{} = {};", partial[i].at({lane}), literal(scalar, op.attrs.integers(Attr::Identities)[i]));
      });
    }
    repeat(std::to_string(first.shape[axis] / lanes), false, [&](const Expr& step) {
      repeat(std::to_string(lanes), false, [&](const Expr& lane) {
        Coordinates at = line;
        at[axis] = format("({} * {} + {})", step, lanes, lane);
        std::vector<Expr> next;
        for (const Value operand : op.operands) next.push_back(element(operand, at));
        combine(op, elements_at(partial, {lane}), next, elements_at(partial, {lane}));
      });
    });
    for (int64_t half = lanes / 2; half > 0; half /= 2)
      repeat(std::to_string(half), false, [&](const Expr& lane) {
        combine(op, elements_at(partial, {lane}), elements_at(partial, {format("{} + {}", lane, half)}),
                elements_at(partial, {lane}));
      });
    for (size_t i = 0; i < totals.size(); ++i)
      emit("{} = {};", totals[i].at(without(line, axis)), partial[i].at({"0"}));
  });
}

}  // namespace anytile::codegen::cpu
