#include <numeric>

#include "frontend/cpp/recorder.h"
#include "ir/type_rules.h"

namespace anytile::detail {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Type;
using language::attribute;
using language::make;
using language::number;
using language::recorder;
using language::refuse;
using language::scalar_of;
using language::to_string;

size_t rank_of(const Values& array) { return array.size() / 2; }
DType index_type(const Values& array) { return array.size() > 1 ? array[1].type : DType::Int32; }
Value wide(Value integer) { return convert(integer, DType::Int64); }

Value offset(Value pointer, Value elements) {
  pointer = broadcast(pointer, shape_of(elements));
  return make(Opcode::Offset, {pointer, elements}, recorder().type(pointer), pointer.type);
}

/// Adds an access, whose token is left for `order_accesses` to give. Returns the tile that it reads, if any.
Value access(Opcode code, const std::vector<std::optional<Value>>& singles, const Values& index,
             ir::Attributes attrs, std::optional<Type> tile = {}, DType type = DType::Other) {
  language::Recorder& out = recorder();
  if (out.scopes().back().kind == language::Scope::Kind::Combiner)
    refuse("the function of a reduction or scan cannot access memory");
  ir::Op op{code, {}, {}, std::move(attrs)};
  for (const std::optional<Value>& operand : singles)
    op.operands.push_back(operand ? out.use(*operand) : ir::Value{});
  op.operands.emplace_back();
  for (const Value along : index) op.operands.push_back(out.use(along));
  Values results;
  if (tile) results.push_back(out.new_value(*tile, type));
  results.push_back(out.new_value(Type::token()));
  op.results = out.use(results);
  out.add(std::move(op));
  return results[0];
}

ir::Attributes ordering(MemoryOrder order, MemoryScope scope) {
  if (order == MemoryOrder::Weak) return {};
  return {{Attr::Semantics, attribute(order)}, {Attr::Scope, attribute(scope)}};
}

ir::Attributes with_hints(ir::Attributes attrs, int latency, bool allow_tma = true) {
  if (latency < 0 || latency > 10) refuse("the latency is {}; give a number from 1 to 10", latency);
  ir::Hints hints;
  if (!allow_tma) hints.push_back({"default", "allow_tma", 0});
  if (latency > 0) hints.push_back({"default", "latency", latency});
  if (!hints.empty()) attrs.set(Attr::Hints, std::move(hints));
  return attrs;
}

int64_t mode_of(Update update, DType type) {
  using ir::AtomicMode;
  switch (update) {
    case Update::Add: return attribute(is_float(type) ? AtomicMode::AddF : AtomicMode::Add);
    case Update::Max: return attribute(is_signed(type) ? AtomicMode::Max : AtomicMode::UnsignedMax);
    case Update::Min: return attribute(is_signed(type) ? AtomicMode::Min : AtomicMode::UnsignedMin);
    case Update::And: return attribute(AtomicMode::And);
    case Update::Or: return attribute(AtomicMode::Or);
    case Update::Xor: return attribute(AtomicMode::Xor);
    default: return attribute(AtomicMode::Exchange);
  }
}

/// The axis whose index is a row of positions.
size_t sparse_axis_of(const TileOfArray& tile, const Extents& shape) {
  const auto is_tile = [](Value index) { return !shape_of(index).empty(); };
  if (std::ranges::count_if(tile.index, is_tile) != 1)
    refuse("exactly one index must be a row of positions, and the others scalars");
  const size_t axis = std::ranges::find_if(tile.index, is_tile) - tile.index.begin();
  if (shape_of(tile.index[axis]) != Extents{shape[axis]})
    refuse("a tile of shape {} needs a row of {} positions for axis {}, and has {}", to_string(shape),
           shape[axis], axis, to_string(shape_of(tile.index[axis])));
  if (!tile.options.order.empty() || !tile.options.steps.empty())
    refuse("scattered slices take no order or steps");
  return axis;
}

Value view_of(const TileOfArray& tile, const Extents& shape) {
  const Access& options = tile.options;
  const DType type = tile.array[0].type;
  const size_t rank = rank_of(tile.array);
  language::check_shape(shape);
  Type view{Type::Kind::TensorView,
            {scalar_of(type)},
            {},
            ir::Shape(rank, ir::kDynamic),
            ir::Shape(rank, ir::kDynamic)};
  const Value tensor = make(Opcode::MakeTensorView, tile.array, view, type);

  view.kind = Type::Kind::PartitionView;
  view.shape = shape;
  for (const int axis : options.order)
    view.order.push_back(static_cast<int64_t>(language::checked_axis(axis, rank)));
  if (view.order.empty()) {
    view.order.resize(rank);
    std::iota(view.order.begin(), view.order.end(), 0);
  }
  if (!ir::is_permutation(view.order, rank))
    refuse("the order {} does not name each axis once", to_string(view.order));
  if (options.padding > Padding::Zero && !is_float(type))
    refuse("an array of {} can be padded only with zeros", language::name_of(type));
  if (options.padding != Padding::Unspecified)
    view.padding = static_cast<ir::Padding>(attribute(options.padding) - 1);
  if (tile.is_sparse) {
    view.sparse_axis = sparse_axis_of(tile, shape);
    view.steps.assign(rank, 1);
    return make(Opcode::MakeGatherScatterView, {tensor}, view, type);
  }
  if (options.steps.empty() || options.steps == shape)
    return make(Opcode::MakePartitionView, {tensor}, view, type);
  view.steps = options.steps;
  if (view.steps.size() != rank || std::ranges::min(view.steps) < 1 ||
      std::ranges::max(view.steps) > INT32_MAX)
    refuse("the steps are {}; give a positive 32-bit one for each of {} axes", to_string(view.steps), rank);
  return make(Opcode::MakeStridedView, {tensor}, view, type);
}

ir::Attributes view_attributes(const TileOfArray& tile, MemoryOrder strongest) {
  const Access& options = tile.options;
  if (options.memory_order > MemoryOrder::Relaxed && options.memory_order != strongest)
    refuse("a load can acquire and a store can release, but this access does not take this memory order");
  ir::Attributes attrs =
      with_hints(ordering(options.memory_order, options.memory_scope), options.latency, options.allow_tma);
  if (!options.check_bounds) attrs.set(Attr::InBounds, ir::Integers(tile.index.size(), 1));
  return attrs;
}

/// Views an array of rank 0 as a row of one element, since Tile IR has no views without axes.
TileOfArray as_row(const TileOfArray& scalar) {
  const Value one = number(DType::Int32, 1);
  return {{scalar.array[0], one, one}, {number(DType::Int32, 0)}, scalar.options};
}

struct Pointers {
  Value addresses;
  std::optional<Value> mask;
  Extents shape;
};

Pointers pointers_to(const Elements& elements) {
  const Values& array = elements.array;
  const Extents shape = language::common_shape(elements.indices);
  std::optional<Value> mask, total;
  const auto fold = [](std::optional<Value>& sum, Function function, Value term) {
    sum = sum ? apply(function, {*sum, term}) : term;
  };
  for (size_t axis = 0; axis < rank_of(array); ++axis) {
    const Value index = broadcast(wide(elements.indices[axis]), shape);
    // Compared as unsigned, a negative index is beyond the end.
    if (elements.check_bounds)
      fold(mask, Function::And,
           apply(Function::Less, {convert(index, DType::UInt64), convert(array[1 + axis], DType::UInt64)}));
    fold(total, Function::Add, apply(Function::Multiply, {index, wide(array[1 + rank_of(array) + axis])}));
  }
  if (elements.mask && elements.mask->type != DType::Bool) refuse("a mask must be bools; compare with zero");
  if (elements.mask) fold(mask, Function::And, broadcast(*elements.mask, shape));
  return {total ? offset(array[0], *total) : array[0], mask, shape};
}

Value atomic(Opcode code, const Elements& elements, const Values& operands, const Atomic& options,
             std::optional<Update> update) {
  if (options.memory_order == MemoryOrder::Weak) refuse("an atomic cannot be weak; use MemoryOrder::Relaxed");
  const DType type = elements.array[0].type;
  const Pointers pointers = pointers_to(elements);
  std::vector<std::optional<Value>> singles{pointers.addresses};
  for (const Value operand : operands) singles.emplace_back(broadcast(operand, pointers.shape));
  singles.push_back(pointers.mask);
  ir::Attributes attrs = ordering(options.memory_order, options.memory_scope);
  if (update) attrs.set(Attr::AtomicMode, mode_of(*update, type));
  return access(code, singles, {}, std::move(attrs), Type::tile(scalar_of(type), pointers.shape), type);
}

}  // namespace

Value count_tiles(const Values& array, int axis, const Extents& shape, const Access& options) {
  language::Recorder& out = recorder();
  const Value view = view_of({array, {}, options}, shape);
  Values counts;
  for (size_t i = 0; i < shape.size(); ++i)
    counts.push_back(out.new_value(Type::tile(scalar_of(index_type(array))), index_type(array)));
  out.add({Opcode::IndexSpaceShape, {out.use(view)}, out.use(counts)});
  return counts[language::checked_axis(axis, counts.size())];
}

Value load(const TileOfArray& from, const Extents& shape) {
  if (shape.empty()) return reshape(load(as_row(from), {1}), {});
  const DType type = from.array[0].type;
  return access(Opcode::LoadView, {view_of(from, shape)},
                language::as_indices(from.index, index_type(from.array)),
                view_attributes(from, MemoryOrder::Acquire), Type::tile(scalar_of(type), shape), type);
}

void store(const TileOfArray& to, Value tile, std::optional<Update> update) {
  if (to.index.empty()) return store(as_row(to), tile, update);
  if (shape_of(tile).empty()) tile = reshape(tile, Extents(rank_of(to.array), 1));
  const Value view = view_of(to, shape_of(tile));
  const Values index = language::as_indices(to.index, index_type(to.array));
  if (!update) {
    access(Opcode::StoreView, {tile, view}, index, view_attributes(to, MemoryOrder::Release));
    return;
  }
  if (to.options.memory_order > MemoryOrder::Relaxed)
    refuse("an atomic store of a tile is relaxed; use the atomics on elements");
  ir::Attributes attrs = ordering(MemoryOrder::Relaxed, to.options.memory_scope);
  attrs.set(Attr::AtomicMode, mode_of(*update, tile.type));
  access(Opcode::AtomicReduceView, {view, tile}, index, std::move(attrs));
}

Value gather(const Elements& from, Value padding, int latency) {
  const Pointers pointers = pointers_to(from);
  return access(Opcode::LoadPtr,
                {pointers.addresses, pointers.mask,
                 pointers.mask ? std::optional(broadcast(padding, pointers.shape)) : std::nullopt},
                {}, with_hints({}, latency), Type::tile(scalar_of(padding.type), pointers.shape),
                padding.type);
}

void scatter(const Elements& to, Value tile, int latency) {
  const Pointers pointers = pointers_to(to);
  access(Opcode::StorePtr, {pointers.addresses, broadcast(tile, pointers.shape), pointers.mask}, {},
         with_hints({}, latency));
}

Value update(const Elements& at, Update update, Value operand, const Atomic& options) {
  return atomic(Opcode::AtomicRmw, at, {operand}, options, update);
}

Value compare_and_swap(const Elements& at, Value expected, Value desired, const Atomic& options) {
  return atomic(Opcode::AtomicCas, at, {expected, desired}, options, {});
}

Value dimension(const Values& array, int axis, bool is_stride) {
  return array[1 + (is_stride ? rank_of(array) : 0) + language::checked_axis(axis, rank_of(array))];
}

Values slice(const Values& array, int axis, Value start, Value stop) {
  Values part = array;
  part[0] = offset(array[0], apply(Function::Multiply, {wide(start), wide(dimension(array, axis, true))}));
  part[1 + language::checked_axis(axis, rank_of(array))] =
      make(Opcode::Assume, {apply(Function::Subtract, {stop, start})}, stop.type, {}, {{Attr::Lower, 0}});
  return part;
}

Values memory_of(const Values& array) {
  const Value zero = number(DType::Int64, 0), one = number(DType::Int64, 1);
  Value extent = one, is_empty = number(DType::Bool, false);
  for (size_t axis = 0; axis < rank_of(array); ++axis) {
    const Value last = apply(Function::Subtract, {wide(array[1 + axis]), one});
    const Value reach = apply(Function::Multiply, {last, wide(array[1 + rank_of(array) + axis])});
    extent = apply(Function::Add, {extent, apply(Function::Maximum, {reach, zero})});
    is_empty = apply(Function::Or, {is_empty, apply(Function::Less, {last, zero})});
  }
  return {array[0], select(is_empty, zero, extent), one};
}

Values array_in_list(size_t parameter, Value index) {
  const Parameter& list = recorder().parameter(parameter);
  const size_t count = 1 + 2 * list.rank;
  const Value first = offset(recorder().parameter_values(parameter)[0],
                             apply(Function::Multiply, {wide(index), number(DType::Int64, count)}));
  Values array;
  for (size_t i = 0; i < count; ++i) {
    const Value word = access(Opcode::LoadPtr, {offset(first, number(DType::Int64, i)), {}, {}}, {}, {},
                              Type::tile(ir::Scalar::I64), DType::Int64);
    array.push_back(i > 0 ? convert(word, list.index)
                          : make(Opcode::IntToPtr, {word},
                                 Type::tile(ir::Element{scalar_of(list.type), true}), list.type));
  }
  recorder().note_array(parameter, array);
  return array;
}

}  // namespace anytile::detail
