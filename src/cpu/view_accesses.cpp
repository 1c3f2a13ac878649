// Loads and stores of views.
#include "cpu/loops.h"
#include "cpu/operations.h"
#include "cpu/transposes.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;

/// How many bytes ahead a tile that is read only once is prefetched.
constexpr int64_t kJustInTime = 1024;
/// In bytes, the least for non-temporal stores: of all that a launch stores to one array, and of one run.
constexpr int64_t kWorthStreaming = 32 << 20, kShortestStream = 2 * kCacheLine;

std::optional<size_t> contiguous_axis(const analysis::View& view) {
  for (size_t axis = view.axes.size(); axis-- > 0;)
    if (view.axes[axis].tile > 1 && view.axes[axis].stride.is(1)) return axis;
  return std::nullopt;
}

Buffer buffer_of(const TileWindow& window, ir::Element element) {
  return {format("(({}*){})", c_type(element), window.origin), window.strides, false};
}

/// The elements from this tile to the one that the enclosing loop's next iteration reads, or else the next
/// tile block. Empty if unknown.
Expr distance_to_next_tile(Context& context, const Op& load, const analysis::View& view,
                           const TileWindow& window) {
  const Op* loop = context.dataflow.owner(context.dataflow.block_of(load));
  std::vector<Expr> terms;
  for (size_t i = 0; i < view.axes.size(); ++i) {
    const analysis::ViewAxis& axis = view.axes[i];
    const std::optional<size_t> along = context.dataflow.grid_axis(axis.index);
    const bool is_counter = loop && loop->code == ir::Opcode::For &&
                            context.dataflow.without_assumptions(axis.index) == loop->body().arguments[0];
    if (loop ? !is_counter : !along || *along > (context.raster_groups ? 1 : 0)) continue;
    if (axis.stride.is(1) && axis.tile == context.type(load.result()).size())
      return distance_in_stream(context, load);
    terms.push_back(
        format("{} * {} * {}", loop ? "1" : format("step_{}", "xy"[*along]), axis.tile, window.strides[i]));
  }
  return format("{}", fmt::join(terms, " + "));
}

void copy_with_padding(Context& context, const Buffer& to, const Buffer& array, const analysis::View& view,
                       const TileWindow& window) {
  ir::Shape shape;
  for (const analysis::ViewAxis& axis : view.axes) shape.push_back(axis.tile);
  if (shape.empty()) return context.out.emit("{} = {};", to.at({}), normalised(view.scalar, array.at({})));
  const size_t inner = contiguous_axis(view).value_or(last_axis(shape));
  const int64_t length = std::exchange(shape[inner], 1);
  for_each(context, {.shape = shape, .independent = false}, [&](const Coordinates& first) {
    const Run row{first, inner, length};
    std::vector<Expr> tests{"1"};
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (axis != inner) tests.push_back(format("{} < {}", first[axis], window.room[axis]));
    const Expr inside =
        context.out.let("i64", "inside", format("{} ? {} : 0", fmt::join(tests, " && "), window.room[inner]));
    if (contiguous_axis(view) && view.scalar != ir::Scalar::I1)
      return context.out.emit("at_pad_{}({}, {}, {}, {}, {}ul);", 8 * ir::byte_size(view.scalar),
                              to.address(first), array.address(first), inside, length, view.padding_bits);
    repeat(context.out, inside, true, [&](const Expr& i) {
      context.out.emit("{} = {};", to.at(row.at(i)), normalised(view.scalar, array.at(row.at(i))));
    });
    repeat(context.out, format("{} - {}", length, inside), true, [&](const Expr& i) {
      context.out.emit("{} = {};", to.at(row.at(format("({} + {})", inside, i))),
                       literal(view.scalar, view.padding_bits));
    });
  });
}

/// The run-time condition for non-temporal stores, or empty if they never apply. A large output would leave
/// the caches before anything reads it, so it need not be fetched into them first. But no other tile block
/// may wait for it, since such stores are not ordered.
Expr should_stream(Context& context, const Op& store) {
  if (!context.target.has_avx() || !context.effects.is_write_only(store)) return "";
  context.has_streamed = true;
  Expr tiles = "(f32)grid_x * grid_y * grid_z";
  const auto owner = [&](const Op& op) { return context.dataflow.owner(context.dataflow.block_of(op)); };
  for (const Op* loop = owner(store); loop; loop = owner(*loop)) {
    const auto bound = [&](size_t i) {
      return as_signed(context.type(loop->operands[i]).scalar(), context.out.scalar(loop->operands[i]));
    };
    if (loop->code == ir::Opcode::For)
      tiles += format(" * ((f32){} - {}) / {}", bound(1), bound(0), bound(2));
  }
  const ir::Type& tile = context.type(analysis::accessed_tile(store));
  return context.out.let(
      "i32", "streams",
      format("{} >= {}", tiles, ceil_div(kWorthStreaming, tile.size() * tile.element.bytes())));
}

}  // namespace

Expr distance_in_stream(const Context& context, const Op& load) {
  const ir::Type& tile = context.type(load.result());
  return std::to_string(
      context.dataflow.users(load.result()).size() > 1 ? tile.size() : kJustInTime / tile.element.bytes());
}

void lower_view_load(Context& context, const Op& op) {
  const ir::Type& tile = context.type(op.result());
  const analysis::View view = analysis::accessed_view(context.dataflow, op);
  const TileWindow window = context.out.open_window(view);
  std::vector<Expr>& place = context.places[&op] = window.room;
  place.push_back(window.origin);
  for (size_t axis = 0; axis < tile.rank(); ++axis)
    if (view.axes[axis].stride.value) place.push_back(window.strides[axis]);
  const Buffer array = buffer_of(window, tile.element);
  const std::optional<size_t> inner = contiguous_axis(view);
  // The padded copy has the array's order of axes, so that one loop can read either.
  const Buffer copy = context.tiles.allocate(tile.element, tile.shape, inner);
  const auto pad = [&] { context.out.nest([&] { copy_with_padding(context, copy, array, view, window); }); };

  const bool in_place = inner && context.effects.is_read_only(op) && view.scalar != ir::Scalar::I1;
  if (context.inspector) context.inspector->on_cpu_access(op, inner ? tile.shape[*inner] : 1, in_place);
  if (!in_place) {
    pad();
    context.tiles.bind(op.result(), copy);
    return settle_order(context, op.result());
  }
  Buffer either{Lowering::name(op.result()), copy.strides, false};
  context.out.emit("const {}* {} = {};", c_type(tile.element), either.pointer, array.pointer);
  context.out.note_variable(either.pointer, format("const {}*", c_type(tile.element)));
  for (size_t axis = 0; axis < tile.rank(); ++axis)
    if (axis != inner && tile.shape[axis] > 1)
      either.strides[axis] = context.out.let(
          "i64", "stride", format("{} ? {} : {}", window.is_whole, array.strides[axis], copy.strides[axis]));
  if (const Expr ahead = distance_to_next_tile(context, op, view, window); !ahead.empty())
    either.ahead = context.out.let("i64", "ahead", format("{} ? {} : 0", window.is_whole, ahead));
  context.out.open(ScopeKind::Plain, format("if (__builtin_expect(!({}), 0))", window.is_whole));
  pad();
  context.out.emit("{} = {};", either.pointer, copy.pointer);
  context.out.close();
  context.tiles.bind(op.result(), std::move(either));
  settle_order(context, op.result());
}

/// The computing loop always has the full length. It writes to the array, or else to a buffer from which the
/// first `count` elements are copied.
Expr store_run(Context& context, const Op& store, const Run& run, const Expr& to, const Expr& count) {
  const Value tile = analysis::accessed_tile(store);
  const ir::Element element = context.type(tile).element;
  const Expr streams = run.length * element.bytes() >= kShortestStream ? should_stream(context, store) : "";
  const Expr is_streamed = streams.empty() ? "0" : streams, bytes = format("{} * {}", count, element.bytes()),
             done = context.out.fresh("done");
  if (!streams.empty()) context.out.emit("i64 {} = -(u64)({}) % 64;", done, to);
  Expr from;
  if (context.tiles.buffer(tile) && context.tiles.buffer(tile)->strides[run.axis] == "1") {
    from = context.tiles.buffer(tile)->address(run.first);
    context.out.open(ScopeKind::Plain, format("if ({} == {} && !{})", count, run.length, is_streamed));
    write_run(context, run, tile, to);
    context.out.otherwise();
  } else {
    from = context.tiles.allocate(element, {run.length}).pointer;
    const Expr target = context.out.fresh("to");
    context.out.emit("{}* const {} = {} == {} && !{} ? {} : {};", c_type(element), target, count, run.length,
                     is_streamed, to, from);
    // Storing each part as soon as it is computed keeps reads and writes in flight together.
    write_run(context, run, tile, target, [&](const Expr& written) {
      if (!streams.empty())
        context.out.emit("if ({0}) {1} = at_stream({2}, {3}, {1}, at_lesser({4}, {5}) * {6});", streams, done,
                         to, from, written, count, element.bytes());
    });
    context.out.open(ScopeKind::Plain, format("if ({} == {})", target, from));
  }
  if (!streams.empty())
    context.out.emit("if ({}) at_end_stream({}, {}, {}, {}); else", streams, to, from, done, bytes);
  context.out.emit("__builtin_memcpy({}, {}, {});", to, from, bytes);
  context.out.close();
  return from;
}

void store_part(Context& context, const Op& store, const Expr& to, const Expr& from, const Expr& count) {
  const Expr streams = should_stream(context, store),
             bytes = format("({}) * {}", count, context.type(analysis::accessed_tile(store)).element.bytes());
  if (!streams.empty())
    context.out.emit("if ({0} && {3} >= {4}) at_end_stream({1}, {2}, -(u64)({1}) % 64, {3}); else", streams,
                     to, from, bytes, kShortestStream);
  context.out.emit("__builtin_memcpy({}, {}, {});", to, from, bytes);
}

void lower_view_store(Context& context, const Op& op) {
  const Value tile = analysis::accessed_tile(op);
  const analysis::View view = analysis::accessed_view(context.dataflow, op);
  const TileWindow window = context.out.open_window(view);
  const Buffer array = buffer_of(window, context.type(tile).element);
  const Nest nest{context.type(tile).shape, window.room, contiguous_axis(view)};
  const bool has_runs = nest.inner && nest.shape[*nest.inner] >= kShortestRun;
  if (context.inspector) context.inspector->on_cpu_access(op, has_runs ? nest.shape[*nest.inner] : 1, false);
  context.out.nest([&] {
    if (!has_runs)
      return for_each(context, nest, [&](const Coordinates& at) {
        context.out.emit("{} = {};", array.at(at), context.tiles.element(tile, at));
      });
    along(context, *nest.inner, tile, [&] {
      for_each_run(context, nest, [&](const Run& run) {
        const Expr rest = format("{} - {}", window.room[run.axis], run.first[run.axis]);
        store_run(context, op, run, array.address(run.first),
                  context.out.let("i64", "count", format("at_lesser({}, {})", rest, run.length)));
      });
    });
  });
}

}  // namespace anytile::codegen::cpu
