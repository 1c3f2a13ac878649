// Loads and stores.
#include "codegen/cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;

/// Shorter runs of pointers are not worth testing.
constexpr int64_t kShortestRun = 4;

std::optional<size_t> contiguous_axis(const passes::View& view) {
  for (size_t axis = view.axes.size(); axis-- > 0;)
    if (view.axes[axis].tile > 1 && view.axes[axis].stride.is(1)) return axis;
  return std::nullopt;
}

Buffer buffer_of(const TileWindow& window, ir::Element element) {
  return {format("(({}*){})", c_type(element), window.origin), window.strides, false};
}

/// A bool in memory may be any byte.
Expr normalised(ir::Scalar scalar, const Expr& loaded) {
  return scalar == ir::Scalar::I1 ? loaded + " != 0" : loaded;
}

}  // namespace

void LoopLowering::lower_view_load(const Op& op) {
  const ir::Type& tile = type(op.result());
  const passes::View view = passes::accessed_view(dataflow(), op);
  const TileWindow window = open_window(view);
  const Buffer array = buffer_of(window, tile.element);
  const std::optional<size_t> inner = contiguous_axis(view);
  Buffer copy = allocate(tile.element, tile.shape);
  if (inner) {  // Laid out like the array, so that either can be read by the same loop.
    int64_t stride = tile.shape[*inner];
    for (size_t axis = tile.rank(); axis-- > 0;) {
      const Expr wanted =
          axis == inner ? "1" : std::to_string(std::exchange(stride, stride * tile.shape[axis]));
      copy.is_own &= std::exchange(copy.strides[axis], wanted) == wanted;
    }
  }
  const auto pad = [&] {
    for_each({.shape = tile.shape, .inner = inner}, [&](const Coordinates& at) {
      emit("{} = {};", copy.at(at), literal(view.scalar, view.padding_bits));
    });
  };
  const auto read = [&] {
    for_each({tile.shape, window.room, inner}, [&](const Coordinates& at) {
      emit("{} = {};", copy.at(at), normalised(view.scalar, array.at(at)));
    });
  };

  if (!inner || !effects_.is_stable(op) || view.scalar == ir::Scalar::I1) {
    open(ScopeKind::Plain, format("if (!({}))", window.is_whole));
    pad();
    close();
    read();
    return bind(op.result(), copy);
  }
  Buffer either{name(op.result()), copy.strides, false};
  emit("const {}* {} = {};", c_type(tile.element), either.pointer, array.pointer);
  for (size_t axis = 0; axis < tile.rank(); ++axis)
    if (axis != inner)
      either.strides[axis] = let(
          "i64", "stride", format("{} ? {} : {}", window.is_whole, array.strides[axis], copy.strides[axis]));
  open(ScopeKind::Plain, format("if (!({}))", window.is_whole));
  pad();
  read();
  emit("{} = {};", either.pointer, copy.pointer);
  close();
  bind(op.result(), std::move(either));
}

void LoopLowering::lower_view_store(const Op& op) {
  const Value tile = passes::accessed_tile(op);
  const passes::View view = passes::accessed_view(dataflow(), op);
  const TileWindow window = open_window(view);
  const Buffer array = buffer_of(window, type(tile).element);
  for_each({type(tile).shape, window.room, contiguous_axis(view)},
           [&](const Coordinates& at) { emit("{} = {};", array.at(at), element(tile, at)); });
}

void LoopLowering::access_masked(const Op& op, const Coordinates& at, const Buffer& loaded) {
  const Value tile = passes::accessed_tile(op), mask = passes::access_mask(op);
  const Expr place = format("*({}*){}", c_type(type(tile).element), element(op.operands[0], at));
  const Expr enabled = mask ? element(mask, at) : "1";
  if (op.code == ir::Opcode::StorePtr) return emit("if ({}) {} = {};", enabled, place, element(tile, at));
  emit("{} = {} ? {} : {};", loaded.at(at), enabled, normalised(type(tile).scalar(), place),
       op.operands[2] ? element(op.operands[2], at) : "0");
}

void LoopLowering::lower_atomic(const Op& op) {
  const ir::Type& tile = type(passes::accessed_tile(op));
  const Value mask = passes::access_mask(op), padding = passes::masked_result(op);
  Buffer old = allocate(tile.element, tile.shape);
  for_each({.shape = tile.shape, .independent = false}, [&](const Coordinates& at) {
    const auto element_of = [&](Value value) { return element(value, at); };
    emit("{} = {} ? {} : {};", old.at(at), mask ? element_of(mask) : "1", atomic_call(op, element_of),
         padding ? element_of(padding) : "0");
  });
  if (op.code != ir::Opcode::StorePtr) bind(op.result(), std::move(old));
}

void LoopLowering::lower_pointer_access(const Op& op) {
  const Value tile = passes::accessed_tile(op), pointers = op.operands[0], mask = passes::access_mask(op);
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
    for_each({tile_type.shape}, [&](const Coordinates& at) { access_masked(op, at, loaded); });
    if (is_load) bind(tile, std::move(loaded));
    return;
  }

  // A run whose two ends are enabled is a plain vector loop, or needs no copy at all.
  const bool in_place =
      is_load && run == tile_type.size() && effects_.is_stable(op) && tile_type.scalar() != ir::Scalar::I1;
  ir::Shape runs = tile_type.shape;
  runs[axis] /= run;
  for_each({.shape = runs, .independent = false}, [&](const Coordinates& which) {
    const auto along = [&](const Expr& offset) {
      Coordinates at = which;
      at[axis] = which[axis] == "0" ? offset : format("({} * {} + {})", which[axis], run, offset);
      return at;
    };
    const Expr start = format("(({}*){})", c_type(tile_type.element), element(pointers, along("0")));
    const Expr first = mask ? element(mask, along("0")) : "1",
               last = mask ? element(mask, along(std::to_string(run - 1))) : "1";
    open(ScopeKind::Plain, format("if ({} && {})", first, last));
    if (in_place) {
      emit("{} = {};", loaded.pointer, start);
    } else {
      for_each({{run}}, [&](const Coordinates& i) {
        const Expr place = format("{}[{}]", start, i[0]);
        emit("{} = {};", is_load ? loaded.at(along(i[0])) : place,
             is_load ? normalised(tile_type.scalar(), place) : element(tile, along(i[0])));
      });
    }
    otherwise();
    for_each({{run}}, [&](const Coordinates& i) { access_masked(op, along(i[0]), loaded); });
    close();
  });
  loaded.is_own = !in_place;
  if (is_load) bind(tile, std::move(loaded));
}

}  // namespace anytile::codegen::cpu
