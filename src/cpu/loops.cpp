#include "cpu/loops.h"

#include <algorithm>
#include <numeric>

#include "cpu/transposes.h"
#include "cpu/vector_run.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Value;

/// The C compiler takes long over deeper nests, so their outer axes share one loop.
constexpr size_t kDeepestNest = 4;

void prefetch_behind(Context& context, const Run& run, Value value, std::set<Value>& seen) {
  if (context.out.is_scalar(value) || !seen.insert(value).second) return;
  if (const ir::Op* rule = context.tiles.rule(value)) {
    for (const Value operand : rule->is_elementwise() ? rule->operands : std::vector<Value>())
      prefetch_behind(context, run, operand, seen);
    return;
  }
  const Buffer& buffer = *context.tiles.buffer(value);
  if ((buffer.ahead.empty() && !buffer.upcoming) || buffer.strides[run.axis] != "1" ||
      !context.prefetched.insert(buffer.pointer).second)
    return;
  const Expr ahead =
      context.strip ? format("{} * {}", context.strip->height, buffer.strides[0]) : buffer.ahead;
  const auto ask_for = [&](int64_t offset) {
    const Coordinates at = run.at(std::to_string(offset));
    context.out.emit("at_prefetch({});",
                     buffer.upcoming ? buffer.upcoming(at) : format("{} + {}", buffer.address(at), ahead));
  };
  for (int64_t i = 0; i < run.length; i += kCacheLine / context.type(value).element.bytes()) ask_for(i);
  // A short row that is not aligned to a cache line spills into one more line.
  if (buffer.upcoming || run.length == context.type(value).shape[run.axis]) ask_for(run.length - 1);
}

/// `shape`, with its last axes merged into the last if they are short, and both tiles lie dense along them.
ir::Shape with_longer_rows(const Context& context, ir::Shape shape, const Buffer& buffer, Value value) {
  const ir::Shape given = shape;
  const size_t last = last_axis(given);
  for (size_t axis = last; axis-- > (context.strip ? 1 : 0) && shape[last] < kElementsBetweenPrefetches;) {
    if (!buffer.is_row_major(given, axis) || !context.tiles.is_flat(value, axis)) break;
    shape[last] *= std::exchange(shape[axis], 1);
  }
  return shape;
}

}  // namespace

void repeat(Code& out, const Expr& count, bool independent, const std::function<void(const Expr&)>& body) {
  const Expr i = count == "1" ? "0" : out.fresh("i");
  // gcc would unroll a short loop and vectorise the one around it, which versions 12 and 13 get wrong for
  // selects.
  if (i != "0") out.directive("#pragma GCC unroll 1");
  if (i != "0" && independent) out.directive("#pragma GCC ivdep");
  if (i != "0") out.note_variable(i, "i64");
  out.open(ScopeKind::Plain, i == "0" ? "" : format("for (i64 {0} = 0; {0} < {1}; ++{0})", i, count));
  body(i);
  out.close();
}

void for_each(Context& context, const Nest& nest, const std::function<void(const Coordinates&)>& body) {
  const Strip* strip = context.strip;
  std::vector<size_t> axes(nest.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {},
                           [&](size_t axis) { return std::pair(nest.shape[axis] > 1, axis == nest.inner); });
  Coordinates at(axes.size(), "0");
  const std::function<void(size_t)> descend = [&](size_t depth) {
    if (depth == axes.size()) return body(at);
    const size_t axis = axes[depth];
    Expr count = nest.limits.empty() ? std::to_string(nest.shape[axis]) : nest.limits[axis];
    const bool is_cut = strip && axis == 0 && nest.shape[0] > 1;
    if (is_cut)
      count = count == std::to_string(strip->rows)
                  ? std::to_string(strip->height)
                  : format("at_lesser({} - {}, {})", count, context.first_row, strip->height);
    std::span shared = std::span(axes).subspan(depth, axes.size() - depth - 1);
    if (is_cut || count == "1" || !nest.limits.empty() || shared.size() < kDeepestNest) shared = {};
    int64_t inside = 1;
    for (const size_t each : shared) inside *= nest.shape[each];
    repeat(context.out, shared.empty() ? count : std::to_string(inside),
           nest.independent && depth + 1 == axes.size(), [&](const Expr& i) {
             at[axis] = is_cut ? format("({} + {})", context.first_row, i) : i;
             for (const size_t each : shared)
               at[each] = format("({} >> {} & {})", i, exponent_of(inside /= nest.shape[each]),
                                 nest.shape[each] - 1);
             descend(depth + std::max<size_t>(shared.size(), 1));
           });
  };
  if (axes.empty()) return repeat(context.out, "1", false, [&](const Expr&) { body(at); });
  descend(0);
}

void for_each_run(Context& context, Nest nest, const std::function<void(const Run&)>& body) {
  const size_t axis = *nest.inner;
  const bool is_cut = context.strip && axis == 0;
  const int64_t length = is_cut ? context.strip->height : std::min(nest.shape[axis], kLongestRun);
  nest.shape[axis] = is_cut ? 1 : nest.shape[axis] / length;
  nest.independent = false;
  if (!nest.limits.empty())
    nest.limits[axis] = is_cut ? format("({} > {})", nest.limits[axis], context.first_row)
                               : format("({} + {}) / {}", nest.limits[axis], length - 1, length);
  for_each(context, nest, [&](Coordinates at) {
    at[axis] = is_cut                  ? context.first_row
               : nest.shape[axis] == 1 ? "0"
                                       : format("({} * {})", at[axis], length);
    body({at, axis, length});
  });
}

void prefetch(Context& context, const Run& run, Value value) {
  std::set<Value> seen;
  prefetch_behind(context, run, value, seen);
}

void write_run(Context& context, const Run& run, Value value, const Expr& to, const Progress& progress,
               std::optional<ir::Scalar> as, bool is_signed) {
  Code& out = context.out;
  const ir::Scalar own = context.type(value).scalar(), written = as.value_or(own);
  const int64_t length = std::min(run.length, kElementsBetweenPrefetches);
  const bool is_by_vectors = length >= context.lanes() && VectorRun::is_better_for(context, value, written);
  repeat(out, std::to_string(run.length / length), false, [&](const Expr& step) {
    const Expr start = step == "0" ? step : format("{} * {}", step, length);
    const Run part{run.at(start), run.axis, length};
    prefetch(context, part, value);
    if (progress && step != "0") progress(start);
    if (is_by_vectors) return VectorRun(context, part, value).write(format("({}) + {}", to, start), written);
    repeat(out, std::to_string(length), true, [&](const Expr& i) {
      const Expr offset = step == "0" ? i : format("({} + {})", start, i),
                 element = context.tiles.element(value, run.at(offset));
      out.emit("({})[{}] = {};", to, offset,
               written == own ? element : narrow(written, widen(own, element, is_signed)));
    });
  });
}

Expr run_in_memory(Context& context, const Run& run, Value value) {
  if (const std::optional<Buffer>& buffer = context.tiles.buffer(value);
      buffer && buffer->strides[run.axis] == "1")
    return buffer->address(run.first);
  const Expr staging = context.tiles.allocate(context.type(value).element, {run.length}).pointer;
  write_run(context, run, value, staging);
  return staging;
}

void fill(Context& context, const Buffer& buffer, Value value) {
  const ir::Shape& shape = context.type(value).shape;
  const std::optional<size_t> inner = buffer.contiguous_axis(shape);
  context.out.nest([&] {
    if (!inner)
      return for_each(context, {shape}, [&](const Coordinates& at) {
        context.out.emit("{} = {};", buffer.at(at), context.tiles.element(value, at));
      });
    along(context, *inner, value, [&] {
      for_each_run(
          context,
          {.shape = inner == last_axis(shape) ? with_longer_rows(context, shape, buffer, value) : shape,
           .inner = inner},
          [&](const Run& run) { write_run(context, run, value, buffer.address(run.first)); });
    });
  });
}

Buffer allocate_for(Context& context, Value value, std::optional<size_t> inner) {
  ir::Type tile = context.type(value);
  if (!context.strip) return context.tiles.allocate(tile.element, tile.shape, inner);
  if (!context.strip->private_results.contains(value))
    return context.tiles.allocate(tile.element, tile.shape);
  tile.shape[0] = context.strip->height;
  Buffer rows = context.tiles.allocate(tile.element, tile.shape);
  rows.pointer = format("({} - {} * {})", rows.pointer, context.first_row, rows.strides[0]);
  return rows;
}

}  // namespace anytile::codegen::cpu
