// The loops that compute tiles.
#include <numeric>

#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

/// A prefetch stops the compiler from vectorising its loop, so prefetches go in an outer loop, around an
/// inner one of this length.
constexpr int64_t kElementsBetweenPrefetches = 64;

}  // namespace

void LoopLowering::repeat(const Expr& count, bool independent, const std::function<void(const Expr&)>& body) {
  const Expr i = count == "1" ? "0" : fresh("i");
  // gcc would unroll a short loop and vectorise the one around it, which versions 12 and 13 get wrong for
  // selects.
  if (i != "0") out_.directive("#pragma GCC unroll 1");
  if (i != "0" && independent) out_.directive("#pragma GCC ivdep");
  open(ScopeKind::Plain, i == "0" ? "" : format("for (i64 {0} = 0; {0} < {1}; ++{0})", i, count));
  body(i);
  close();
}

void LoopLowering::for_each(const Nest& nest, const Body& body) {
  std::vector<size_t> axes(nest.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {},
                           [&](size_t axis) { return std::pair(nest.shape[axis] > 1, axis == nest.inner); });
  Coordinates at(axes.size(), "0");
  const std::function<void(size_t)> descend = [&](size_t depth) {
    if (depth == axes.size()) return body(at);
    const size_t axis = axes[depth];
    Expr count = nest.limits.empty() ? std::to_string(nest.shape[axis]) : nest.limits[axis];
    const bool is_cut = strip_ && axis == 0 && nest.shape[0] > 1;
    if (is_cut)
      count = count == std::to_string(strip_->rows)
                  ? std::to_string(strip_->height)
                  : format("at_lesser({} - {}, {})", count, first_row_, strip_->height);
    repeat(count, nest.independent && depth + 1 == axes.size(), [&](const Expr& i) {
      at[axis] = is_cut ? format("({} + {})", first_row_, i) : i;
      descend(depth + 1);
    });
  };
  if (axes.empty()) return repeat("1", false, [&](const Expr&) { body(at); });
  descend(0);
}

void LoopLowering::for_each_run(Nest nest, const std::function<void(const Run&)>& body) {
  const size_t axis = *nest.inner;
  const bool is_cut = strip_ && axis == 0;
  const int64_t length = is_cut ? strip_->height : std::min(nest.shape[axis], kLongestRun);
  nest.shape[axis] = is_cut ? 1 : nest.shape[axis] / length;
  nest.independent = false;
  if (!nest.limits.empty())
    nest.limits[axis] = is_cut ? format("({} > {})", nest.limits[axis], first_row_)
                               : format("({} + {}) / {}", nest.limits[axis], length - 1, length);
  for_each(nest, [&](Coordinates at) {
    at[axis] = is_cut ? first_row_ : nest.shape[axis] == 1 ? "0" : format("({} * {})", at[axis], length);
    body({at, axis, length});
  });
}

/// The first loop that reads an array's tile prefetches the next tile, to overlap memory with computation.
void LoopLowering::prefetch(const Run& run, Value value, std::set<Value>& seen) {
  if (is_scalar(value) || !seen.insert(value).second) return;
  if (const std::optional<Buffer>& buffer = buffers_[value]) {
    const int64_t in_line = kCacheLine / type(value).element.bytes();
    if ((buffer->ahead.empty() && !buffer->upcoming) || buffer->strides[run.axis] != "1" ||
        !prefetched_.insert(buffer->pointer).second)
      return;
    const Expr ahead = strip_ ? format("{} * {}", strip_->height, buffer->strides[0]) : buffer->ahead;
    const auto ask_for = [&](int64_t offset) {
      const Coordinates at = run.at(std::to_string(offset));
      emit("at_prefetch({});",
           buffer->upcoming ? buffer->upcoming(at) : format("{} + {}", buffer->address(at), ahead));
    };
    for (int64_t i = 0; i < run.length; i += in_line) ask_for(i);
    // A short row that is not aligned to a cache line spills into one more line.
    if (buffer->upcoming || run.length == type(value).shape[run.axis]) ask_for(run.length - 1);
  } else if (const Op& op = *dataflow().definition(value); op.is_elementwise()) {
    for (const Value operand : op.operands) prefetch(run, operand, seen);
  }
}

void LoopLowering::write_run(const Run& run, Value source, const Expr& to, const Elements& elements,
                             const Progress& progress) {
  const int64_t length = std::min(run.length, kElementsBetweenPrefetches);
  repeat(std::to_string(run.length / length), false, [&](const Expr& step) {
    const Expr start = step == "0" ? step : format("{} * {}", step, length);
    std::set<Value> seen;
    prefetch({run.at(start), run.axis, length}, source, seen);
    if (progress && step != "0") progress(start);
    repeat(std::to_string(length), true, [&](const Expr& i) {
      const Expr offset = step == "0" ? i : format("({} + {})", start, i);
      emit("({})[{}] = {};", to, offset, elements(run.at(offset)));
    });
  });
}

bool LoopLowering::converts_in_bulk(const Op& op) const {
  if (op.code != Opcode::FToF || !target_.has_avx() || op.rounding() != ir::Rounding::NearestEven)
    return false;
  const ir::Type &from = type(op.operands[0]), &to = type(op.result());
  const bool widens = from.scalar() == Scalar::F16 && to.scalar() == Scalar::F32;
  return to.size() > 1 && to.shape[last_axis(to.shape)] >= target_.vector_bytes / 4 &&
         (widens ? fastest_axis(op.operands[0]) == last_axis(to.shape)
                 : from.scalar() == Scalar::F32 && to.scalar() == Scalar::F16);
}

void LoopLowering::write_run(const Run& run, Value value, const Expr& to, const Progress& progress) {
  const Op* op = is_scalar(value) || buffers_[value] ? nullptr : dataflow().definition(value);
  if (!op || !converts_in_bulk(*op) || run.length < target_.vector_bytes / 4)
    return write_run(
        run, value, to, [&](const Coordinates& at) { return element(value, at); }, progress);
  emit("at_{}_f16({}, {}, {});", type(value).scalar() == Scalar::F32 ? "widen" : "narrow", to,
       run_in_memory(run, op->operands[0]), run.length);
}

Expr LoopLowering::run_in_memory(const Run& run, Value value) {
  if (buffers_[value] && buffers_[value]->strides[run.axis] == "1")
    return buffers_[value]->address(run.first);
  const Expr staging = allocate(type(value).element, {run.length}).pointer;
  write_run(run, value, staging);
  return staging;
}

void LoopLowering::fill(const Buffer& buffer, Value value) {
  const ir::Shape& shape = type(value).shape;
  const std::optional<size_t> inner = buffer.contiguous_axis(shape);
  if (!inner)
    return for_each({shape},
                    [&](const Coordinates& at) { emit("{} = {};", buffer.at(at), element(value, at)); });
  along(*inner, value, [&] {
    for_each_run({.shape = shape, .inner = inner},
                 [&](const Run& run) { write_run(run, value, buffer.address(run.first)); });
  });
}

}  // namespace anytile::codegen::cpu
