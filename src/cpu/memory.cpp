// Loads and stores.
#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;

/// Shorter contiguous runs are accessed element by element, since testing their bounds costs too much.
constexpr int64_t kShortestRun = 4;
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

/// A bool in memory may be any byte, so a load compares it with zero.
Expr normalised(ir::Scalar scalar, const Expr& loaded) {
  return scalar == ir::Scalar::I1 ? loaded + " != 0" : loaded;
}

}  // namespace

/// The prefetch distance, in elements, where the next tile follows this one in memory. A tile that is read
/// only once is prefetched just in time.
Expr LoopLowering::distance_in_stream(const Op& load) const {
  const ir::Type& tile = type(load.result());
  return std::to_string(dataflow().users(load.result()).size() > 1 ? tile.size()
                                                                   : kJustInTime / tile.element.bytes());
}

/// The elements from this tile to the one that the enclosing loop's next iteration reads, or else the next
/// tile block. Empty if unknown.
Expr LoopLowering::distance_to_next_tile(const Op& load, const analysis::View& view,
                                         const TileWindow& window) const {
  const Op* loop = dataflow().owner(dataflow().block_of(load));
  std::vector<Expr> terms;
  for (size_t i = 0; i < view.axes.size(); ++i) {
    const analysis::ViewAxis& axis = view.axes[i];
    const std::optional<size_t> along = dataflow().grid_axis(axis.index);
    const bool is_counter = loop && loop->code == ir::Opcode::For &&
                            dataflow().without_assumptions(axis.index) == loop->body().arguments[0];
    if (loop ? !is_counter : !along || *along > (raster_groups_ ? 1 : 0)) continue;
    if (axis.stride.is(1) && axis.tile == type(load.result()).size()) return distance_in_stream(load);
    terms.push_back(
        format("{} * {} * {}", loop ? "1" : format("step_{}", "xy"[*along]), axis.tile, window.strides[i]));
  }
  return format("{}", fmt::join(terms, " + "));
}

void LoopLowering::copy_with_padding(const Buffer& to, const Buffer& array, const analysis::View& view,
                                     const TileWindow& window) {
  ir::Shape shape;
  for (const analysis::ViewAxis& axis : view.axes) shape.push_back(axis.tile);
  if (shape.empty()) return emit("{} = {};", to.at({}), normalised(view.scalar, array.at({})));
  const size_t inner = contiguous_axis(view).value_or(last_axis(shape));
  const int64_t length = std::exchange(shape[inner], 1);
  for_each({.shape = shape, .independent = false}, [&](const Coordinates& first) {
    const Run row{first, inner, length};
    std::vector<Expr> tests{"1"};
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (axis != inner) tests.push_back(format("{} < {}", first[axis], window.room[axis]));
    const Expr inside =
        let("i64", "inside", format("{} ? {} : 0", fmt::join(tests, " && "), window.room[inner]));
    if (contiguous_axis(view) && view.scalar != ir::Scalar::I1)
      return emit("at_pad_{}({}, {}, {}, {}, {}ul);", 8 * ir::byte_size(view.scalar), to.address(first),
                  array.address(first), inside, length, view.padding_bits);
    repeat(inside, true, [&](const Expr& i) {
      emit("{} = {};", to.at(row.at(i)), normalised(view.scalar, array.at(row.at(i))));
    });
    repeat(format("{} - {}", length, inside), true, [&](const Expr& i) {
      emit("{} = {};", to.at(row.at(format("({} + {})", inside, i))),
           literal(view.scalar, view.padding_bits));
    });
  });
}

void LoopLowering::lower_view_load(const Op& op) {
  const ir::Type& tile = type(op.result());
  const analysis::View view = analysis::accessed_view(dataflow(), op);
  const TileWindow window = open_window(view);
  std::vector<Expr>& place = places_[&op] = window.room;
  place.push_back(window.origin);
  for (size_t axis = 0; axis < tile.rank(); ++axis)
    if (view.axes[axis].stride.value) place.push_back(window.strides[axis]);
  const Buffer array = buffer_of(window, tile.element);
  const std::optional<size_t> inner = contiguous_axis(view);
  // The padded copy has the array's order of axes, so that one loop can read either.
  Buffer copy{allocate(tile.element, tile.shape).pointer, strides_of(tile.shape, inner)};
  copy.is_own = copy.is_row_major(tile.shape);

  const bool in_place = inner && effects_.is_read_only(op) && view.scalar != ir::Scalar::I1;
  if (inspector_) inspector_->on_cpu_access(op, inner ? tile.shape[*inner] : 1, in_place);
  if (!in_place) {
    copy_with_padding(copy, array, view, window);
    bind(op.result(), copy);
    return settle_order(op.result());
  }
  Buffer either{name(op.result()), copy.strides, false};
  emit("const {}* {} = {};", c_type(tile.element), either.pointer, array.pointer);
  for (size_t axis = 0; axis < tile.rank(); ++axis)
    if (axis != inner && tile.shape[axis] > 1)
      either.strides[axis] = let(
          "i64", "stride", format("{} ? {} : {}", window.is_whole, array.strides[axis], copy.strides[axis]));
  if (const Expr ahead = distance_to_next_tile(op, view, window); !ahead.empty())
    either.ahead = let("i64", "ahead", format("{} ? {} : 0", window.is_whole, ahead));
  open(ScopeKind::Plain, format("if (__builtin_expect(!({}), 0))", window.is_whole));
  copy_with_padding(copy, array, view, window);
  emit("{} = {};", either.pointer, copy.pointer);
  close();
  bind(op.result(), std::move(either));
  settle_order(op.result());
}

/// The run-time condition for non-temporal stores, or empty if they never apply. A large output would leave
/// the caches before anything reads it, so it need not be fetched into them first. But no other tile block
/// may wait for it, since such stores are not ordered.
Expr LoopLowering::should_stream(const Op& store) {
  const std::set<size_t>& arrays = effects_.origins(analysis::accessed_location(store));
  bool is_plain =
      target_.has_avx() && !effects_.has_earlier_conflict(store) && !effects_.has_later_conflict(store);
  ir::walk(function().body, [&](const Op& op) {
    is_plain &= !op.is_atomic() && (op.family() != ir::Family::Read ||
                                    effects_.origins(analysis::accessed_location(op)) != arrays);
  });
  if (!is_plain) return "";
  streams_ = true;
  const ir::Type& tile = type(analysis::accessed_tile(store));
  return format("((f32)grid_x * grid_y * grid_z >= {})",
                ceil_div(kWorthStreaming, tile.size() * tile.element.bytes()));
}

/// The computing loop always has the full length. It writes to the array, or else to a buffer from which the
/// first `count` elements are copied.
void LoopLowering::store_run(const Op& store, const Run& run, const Expr& to, const Expr& count) {
  const Value tile = analysis::accessed_tile(store);
  const ir::Element element = type(tile).element;
  const Expr streams = run.length * element.bytes() >= kShortestStream ? should_stream(store) : "";
  const Expr is_streamed = streams.empty() ? "0" : streams, bytes = format("{} * {}", count, element.bytes()),
             done = fresh("done");
  if (!streams.empty()) emit("i64 {} = -(u64)({}) % 64;", done, to);
  Expr from;
  if (buffers_[tile] && buffers_[tile]->strides[run.axis] == "1") {
    from = buffers_[tile]->address(run.first);
    open(ScopeKind::Plain, format("if ({} == {} && !{})", count, run.length, is_streamed));
    write_run(run, tile, to);
    otherwise();
  } else {
    from = allocate(element, {run.length}).pointer;
    const Expr target = fresh("to");
    emit("{}* const {} = {} == {} && !{} ? {} : {};", c_type(element), target, count, run.length, is_streamed,
         to, from);
    // Storing each part as soon as it is computed keeps reads and writes in flight together.
    write_run(run, tile, target, [&](const Expr& written) {
      if (!streams.empty())
        emit("if ({0}) {1} = at_stream({2}, {3}, {1}, at_lesser({4}, {5}) * {6});", streams, done, to, from,
             written, count, element.bytes());
    });
    open(ScopeKind::Plain, format("if ({} == {})", target, from));
  }
  if (!streams.empty()) emit("if ({}) at_end_stream({}, {}, {}, {}); else", streams, to, from, done, bytes);
  emit("__builtin_memcpy({}, {}, {});", to, from, bytes);
  close();
}

void LoopLowering::lower_view_store(const Op& op) {
  const Value tile = analysis::accessed_tile(op);
  const analysis::View view = analysis::accessed_view(dataflow(), op);
  const TileWindow window = open_window(view);
  const Buffer array = buffer_of(window, type(tile).element);
  const Nest nest{type(tile).shape, window.room, contiguous_axis(view)};
  const bool has_runs = nest.inner && nest.shape[*nest.inner] >= kShortestRun;
  if (inspector_) inspector_->on_cpu_access(op, has_runs ? nest.shape[*nest.inner] : 1, false);
  if (!has_runs)
    return for_each(nest, [&](const Coordinates& at) { emit("{} = {};", array.at(at), element(tile, at)); });
  along(*nest.inner, tile, [&] {
    for_each_run(nest, [&](const Run& run) {
      const Expr rest = format("{} - {}", window.room[run.axis], run.first[run.axis]);
      store_run(op, run, array.address(run.first),
                let("i64", "count", format("at_lesser({}, {})", rest, run.length)));
    });
  });
}

void LoopLowering::access_masked(const Op& op, const Coordinates& at, const Buffer& loaded) {
  const Value tile = analysis::accessed_tile(op), mask = analysis::access_mask(op);
  const Expr place = format("*({}*){}", c_type(type(tile).element), element(op.operands[0], at));
  const Expr enabled = mask ? element(mask, at) : "1";
  if (op.code == ir::Opcode::StorePtr) return emit("if ({}) {} = {};", enabled, place, element(tile, at));
  emit("{} = {} ? {} : {};", loaded.at(at), enabled, normalised(type(tile).scalar(), place),
       op.operands[2] ? element(op.operands[2], at) : "0");
}

void LoopLowering::lower_atomic(const Op& op) {
  const ir::Type& tile = type(analysis::accessed_tile(op));
  const Value mask = analysis::access_mask(op), padding = analysis::masked_result(op);
  Buffer old = allocate(tile.element, tile.shape);
  for_each({.shape = tile.shape, .independent = false}, [&](const Coordinates& at) {
    const auto element_of = [&](Value value) { return element(value, at); };
    emit("{} = {} ? {} : {};", old.at(at), mask ? element_of(mask) : "1", atomic_call(op, element_of),
         padding ? element_of(padding) : "0");
    polls_.note_atomic(element_of(op.operands[0]), old.at(at));
  });
  if (op.code != ir::Opcode::StorePtr) bind(op.result(), std::move(old));
}

void LoopLowering::lower_pointer_access(const Op& op) {
  const Value tile = analysis::accessed_tile(op), pointers = op.operands[0], mask = analysis::access_mask(op);
  const ir::Type& tile_type = type(tile);
  const bool is_load = op.code == ir::Opcode::LoadPtr;
  Buffer loaded = is_load ? allocate(tile_type.element, tile_type.shape) : Buffer{};

  size_t axis = 0;
  int64_t run = 1;
  for (size_t candidate = 0; candidate < tile_type.rank(); ++candidate) {
    const int64_t length = std::min(facts_[pointers].axes[candidate].contiguity,
                                    mask ? facts_[mask].axes[candidate].convexity : INT64_MAX);
    if (length >= run) std::tie(axis, run) = std::pair(candidate, length);
  }
  if (run < kShortestRun) {
    if (inspector_) inspector_->on_cpu_access(op, 1, false);
    for_each({tile_type.shape}, [&](const Coordinates& at) { access_masked(op, at, loaded); });
    if (is_load) bind(tile, std::move(loaded));
    return;
  }

  // If the mask holds at both ends of a run, the access is a plain vector loop, or needs no copy at all.
  const bool in_place =
      is_load && run == tile_type.size() && effects_.is_read_only(op) && tile_type.scalar() != ir::Scalar::I1;
  if (inspector_) inspector_->on_cpu_access(op, run, in_place);
  Buffer either{name(tile), loaded.strides, false, is_load ? distance_in_stream(op) : ""};
  if (in_place) emit("const {}* {} = {};", c_type(tile_type.element), either.pointer, loaded.pointer);
  if (!is_load) run = std::min(run, kLongestRun);
  ir::Shape runs = tile_type.shape;
  runs[axis] /= run;
  for_each({.shape = runs, .independent = false}, [&](Coordinates which) {
    if (which[axis] != "0") which[axis] = format("({} * {})", which[axis], run);
    const Run row{which, axis, run};
    const Expr start = format("(({}*){})", c_type(tile_type.element), element(pointers, which));
    const Expr first = mask ? element(mask, which) : "1",
               last = mask ? element(mask, row.at(std::to_string(run - 1))) : "1";
    open(ScopeKind::Plain, format("if ({} && {})", first, last));
    if (in_place)
      emit("{} = {};", either.pointer, start);
    else if (is_load)
      repeat(std::to_string(run), true, [&](const Expr& i) {
        emit("{} = {};", loaded.at(row.at(i)), normalised(tile_type.scalar(), format("{}[{}]", start, i)));
      });
    else
      store_run(op, row, start, std::to_string(run));
    otherwise();
    repeat(std::to_string(run), true, [&](const Expr& i) { access_masked(op, row.at(i), loaded); });
    close();
  });
  if (is_load) bind(tile, in_place ? either : loaded);
}

}  // namespace anytile::codegen::cpu
