// Reductions and scans.
#include "codegen/cpu/loop_lowering.h"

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
  for (const Value operand : op.operands) {
    totals.push_back(allocate(type(operand).element, without(shape, axis)));
    if (is_scan) prefixes.push_back(allocate(type(operand).element, shape));
  }

  if (is_inner && !is_scan) {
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
      for_each({{lanes}}, [&](const Coordinates& lane) {
        emit("{} = {};", partial[i].at(lane), literal(scalar, op.attrs.integers(Attr::Identities)[i]));
      });
    }
    const auto over_lanes = [&](int64_t count, const Body& body) {
      const Expr lane = fresh("i");
      out_.directive("#pragma GCC unroll 1");  // Unrolled first, it would not be vectorised.
      open(ScopeKind::Plain, format("for (i64 {0} = 0; {0} < {1}; ++{0})", lane, count));
      body({lane});
      close();
    };
    for_each({.shape = {first.shape[axis] / lanes}, .independent = false}, [&](const Coordinates& step) {
      over_lanes(lanes, [&](const Coordinates& lane) {
        Coordinates at = line;
        at[axis] = format("({} * {} + {})", step[0], lanes, lane[0]);
        std::vector<Expr> next;
        for (const Value operand : op.operands) next.push_back(element(operand, at));
        combine(op, elements_at(partial, lane), next, elements_at(partial, lane));
      });
    });
    for (int64_t half = lanes / 2; half > 0; half /= 2)
      over_lanes(half, [&](const Coordinates& lane) {
        combine(op, elements_at(partial, lane), elements_at(partial, {format("{} + {}", lane[0], half)}),
                elements_at(partial, lane));
      });
    for (size_t i = 0; i < totals.size(); ++i)
      emit("{} = {};", totals[i].at(without(line, axis)), partial[i].at({"0"}));
  });
}

}  // namespace anytile::codegen::cpu
