// The arrays of a random kernel, and the ways to load and store their tiles.
#pragma once

#include "fuzz/kernel_builder.h"

namespace anytile::fuzz {

class ArrayAccesses : public KernelBuilder {
 public:
  using KernelBuilder::KernelBuilder;

 protected:
  struct Array {
    Value pointer;
    std::array<Value, 2> extents, strides;
    Type tensor;
    Value view;
  };

  RandomArray random_layout(Scalar scalar, const Shape& extents, bool small_integers) {
    const int64_t vector = 16 / ir::byte_size(scalar), inner = one_in(3) ? 0 : 1, gap = one_in(10) ? 2 : 1;
    RandomArray spec{scalar, extents, {gap, gap}, one_in(10), small_integers};
    spec.strides[1 - inner] = round_up(extents[inner] * gap, one_in(6) ? 1 : vector) * (one_in(20) ? -1 : 1);
    return spec;
  }

  void make_view(Array& array) {
    std::vector<Value> operands{array.pointer, array.extents[0], array.extents[1]};
    for (const size_t axis : {0, 1})
      if (array.tensor.strides[axis] == ir::kDynamic) operands.push_back(array.strides[axis]);
    array.view = out_->make(Opcode::MakeTensorView, operands, array.tensor);
  }

  /// A new argument, described to the kernel as the front end would describe it. `next_word` gives its
  /// pointer, extents and strides in turn.
  Array describe(const RandomArray& spec, const std::function<Value(const Type&)>& next_word) {
    const int64_t vector = 16 / ir::byte_size(spec.scalar);
    const auto word = [&](const Type& word_type, int64_t number, int64_t factor) {
      ir::Attributes attrs{{Attr::DivisibleBy, number % factor == 0 ? factor : 1}};
      if (number >= 0 && !word_type.element.is_pointer) attrs.set(Attr::Lower, 0);
      return out_->make(Opcode::Assume, {next_word(word_type)}, word_type, attrs);
    };
    Array array{word(Type::tile(ir::Element{spec.scalar, true}), spec.misalignment, 16),
                {},
                {},
                {Type::Kind::TensorView, {spec.scalar}},
                {}};
    for (const size_t axis : {0, 1})
      array.extents[axis] = word(Type::tile(Scalar::I32), spec.extents[axis], vector);
    for (const size_t axis : {0, 1}) {
      const Value stride = word(Type::tile(Scalar::I32), spec.strides[axis], vector);
      array.strides[axis] = spec.strides[axis] == 1 ? integer(1) : stride;
      array.tensor.extents.push_back(ir::kDynamic);
      array.tensor.strides.push_back(spec.strides[axis] == 1 ? 1 : ir::kDynamic);
    }
    make_view(array);
    kernel_.arrays.push_back(spec);
    return array;
  }

  Array add_array(const RandomArray& spec) {
    return describe(spec, [&](const Type& word) { return top_.add_argument(word); });
  }

  Array add_array(Scalar scalar, const Shape& extents, bool small_integers = false) {
    return add_array(random_layout(scalar, extents, small_integers));
  }

  /// One member of a new list of arrays. The kernel loads its pointer, extents and strides.
  Array add_list(Scalar scalar, const Shape& extents) {
    constexpr int64_t kWords = 5;
    RandomArray spec = random_layout(scalar, extents, true);
    spec.list_length = 1 + below(3);
    Array table{top_.add_argument(Type::tile(ir::Element{Scalar::I64, true})), {}, {}, {}, {}};
    table.tensor = {Type::Kind::TensorView, {Scalar::I64}, {}, {ir::kDynamic, kWords}, {kWords, 1}};
    table.view = out_->make(Opcode::MakeTensorView,
                            {table.pointer, top_.add_argument(Type::tile(Scalar::I32))}, table.tensor);
    const Value words = load(partition(table, {1, 8}), index_below(spec.list_length), integer(0));
    int64_t position = 0;
    return describe(spec, [&](const Type& word) {
      const Value bits = out_->reshape(out_->make(Opcode::Extract, {words, integer(0), integer(position++)},
                                                  Type::tile(Scalar::I64, {1, 1})),
                                       {});
      return out_->make(word.element.is_pointer ? Opcode::IntToPtr : Opcode::TruncI, {bits}, word);
    });
  }

  /// A tile of integers from -3 to 3 that only the device knows.
  Value loaded_integers(const Shape& shape) {
    const Shape row{1, ir::size_of(shape)};
    return out_->reshape(load(partition(add_array(Scalar::I32, row, true), row), integer(0), integer(0)),
                         shape);
  }

  /// A slice of a new array, with at least these extents, between bounds that the kernel loads.
  Array add_slice(Scalar scalar, Shape extents) {
    const int64_t axis = below(2), unit = one_in(3) ? 1 : 16;
    extents[axis] += 4 * unit;
    Array array = add_array(scalar, extents, true);
    const auto margin = [&](int64_t most) {
      return out_->binary(Opcode::MulI, out_->binary(Opcode::AndI, loaded_integers({}), integer(most)),
                          integer(unit));
    };
    array.pointer = out_->binary(Opcode::Offset, array.pointer,
                                 out_->binary(Opcode::MulI, wide(margin(3)), wide(array.strides[axis])));
    const Value least = out_->binary(Opcode::SubI, array.extents[axis], integer(4 * unit));
    array.extents[axis] = out_->make(Opcode::Assume, {out_->binary(Opcode::AddI, least, margin(1))},
                                     Type::tile(Scalar::I32), {{Attr::Lower, 0}});
    make_view(array);
    return array;
  }

  /// Room for `counts` tiles, the last of which may be partial.
  Shape ragged(const Shape& tile, const Shape& counts) {
    Shape extents;
    for (const size_t axis : {0, 1})
      extents.push_back(tile[axis] * counts[axis] -
                        (one_in(2) ? below(tile[axis]) & (one_in(2) ? ~0 : ~7) : 0));
    return extents;
  }

  Value partition(const Array& array, const Shape& tile, bool transposed = false, const Shape& steps = {}) {
    Type view = array.tensor;
    view.kind = Type::Kind::PartitionView;
    std::tie(view.shape, view.order, view.steps) =
        std::tuple(tile, transposed ? Shape{1, 0} : Shape{0, 1}, steps);
    view.padding = ir::Padding::Zero;
    return out_->make(steps.empty() ? Opcode::MakePartitionView : Opcode::MakeStridedView, {array.view},
                      view);
  }

  Value load(Value view, Value row, Value column, Value token = {}) {
    return out_->add(Opcode::LoadView, {view, token, row, column},
                     {Type::tile(type(view).element, type(view).shape), Type::token()})[0];
  }

  /// The pointers and mask of the elements in these rows and columns.
  std::pair<Value, Value> pointers(const Array& array, std::array<Value, 2> places) {
    const Shape tile{type(places[0]).size(), type(places[1]).size()};
    Value offsets = out_->constant(Scalar::I64, 0), mask = out_->constant(Scalar::I1, 1);
    for (const size_t axis : {0, 1}) {
      const Value at = wide(out_->broadcast(out_->along(places[axis], axis, 2), tile));
      mask =
          out_->binary(Opcode::AndI, mask, out_->compare(ir::Predicate::Less, at, wide(array.extents[axis])));
      offsets =
          out_->binary(Opcode::AddI, offsets, out_->binary(Opcode::MulI, at, wide(array.strides[axis])));
    }
    return {out_->binary(Opcode::Offset, array.pointer, offsets), mask};
  }

  Value gather(std::pair<Value, Value> pointers_and_mask, int64_t padding_bits = 0) {
    const auto [places, mask] = pointers_and_mask;
    const Type tile = Type::tile(type(places).scalar(), type(places).shape);
    const Value padding = out_->broadcast(out_->constant(tile.scalar(), padding_bits), tile.shape);
    return out_->add(Opcode::LoadPtr, {places, mask, padding, {}}, {tile, Type::token()})[0];
  }

  /// Positions after arithmetic that keeps runs of them contiguous, or seems to.
  Value scrambled(Value at) {
    const Value divisor = integer((1 + below(3)) << below(5));
    const auto apply = [&](Opcode code, Value other) {
      ir::Attributes attrs;
      if (ir::info(code).accepts(Attr::Signed)) attrs.set(Attr::Signed, below(2));
      if (code == Opcode::DivI) attrs.set(Attr::Rounding, 1 + below(3));
      return out_->binary(code, at, other, attrs);
    };
    if (one_in(2))
      return apply(pick(std::array{Opcode::RemI, Opcode::XorI, Opcode::OrI, Opcode::MinI, Opcode::MaxI}),
                   divisor);
    return out_->binary(Opcode::AddI, out_->binary(Opcode::MulI, apply(Opcode::DivI, divisor), divisor),
                        apply(Opcode::RemI, divisor));
  }

  Value random_load(Scalar scalar, const Shape& tile) {
    const Shape counts{1 + below(3), 1 + below(2)};
    const Array array = add_array(scalar, ragged(tile, counts));
    const Value row = index_below(counts[0]), column = index_below(counts[1]);
    if (one_in(3) || (focus_ == Focus::Addresses && one_in(2))) {
      const auto along = [&](Value index, size_t axis) {
        if (focus_ == Focus::Language)
          return positions(index, one_in(4) ? below(9) - 4 : tile[axis], tile[axis]);
        if (one_in(8)) index = out_->binary(Opcode::AddI, index, integer(below(5) - 2));
        const Value at = positions(index, one_in(4) ? below(9) - 4 : tile[axis], tile[axis]);
        return one_in(6) ? scrambled(at) : at;
      };
      return gather(pointers(array, {along(row, 0), along(column, 1)}),
                    focus_ == Focus::Language || one_in(3));
    }
    if (one_in(8))
      return load(partition(array, tile, false, {1 + below(tile[0]), 1 + below(tile[1])}), row, column);
    return one_in(4) ? load(partition(array, {tile[1], tile[0]}, true), column, row)
                     : load(partition(array, tile), row, column);
  }

  /// To this block's own part of a new array. Returns the array and the store's token.
  std::pair<Array, Value> store(Value value) { return store(value, counters_[0], kernel_.grid[0]); }

  /// To tile number `index` of a new array of `count` tiles.
  std::pair<Array, Value> store(Value value, Value index, int64_t count) {
    value = as_matrix(value);
    const Shape tile = type(value).shape;
    const Array array = add_array(type(value).scalar(), ragged(tile, {count, 1}));
    if (!one_in(3))
      return {array, out_->make(Opcode::StoreView, {value, partition(array, tile), {}, index, integer(0)},
                                Type::token())};
    const auto [places, mask] =
        pointers(array, {positions(index, tile[0], tile[0]), out_->iota(Scalar::I32, tile[1])});
    return {array, out_->make(Opcode::StorePtr, {places, value, mask, {}}, Type::token())};
  }

  /// A tile of a new array, through positions or pointers that the loop advances by a tile along `axis`.
  Value advancing_gather(Scalar scalar, const Shape& shape, const Shape& extents, size_t axis) {
    const Array array = before_loop([&] { return add_array(scalar, extents, true); });
    const std::array first = before_loop([&] {
      std::array<Value, 2> places{};
      places[axis] = out_->iota(Scalar::I32, shape[axis]);
      places[1 - axis] =
          positions(out_->binary(Opcode::AndI, counters_[0], integer(1)), shape[1 - axis], shape[1 - axis]);
      return places;
    });
    std::array places = first;
    places[axis] = advancing(first[axis], Opcode::AddI, integer(shape[axis]));
    auto [addresses, mask] = pointers(array, places);
    if (one_in(2))
      addresses = advancing(before_loop([&] { return pointers(array, first).first; }), Opcode::Offset,
                            out_->binary(Opcode::MulI, array.strides[axis], integer(shape[axis])));
    return gather({addresses, mask});
  }

  /// Tile `k` along `depth_axis` of a new array, in one of the ways that kernels spell it. Neighbouring
  /// blocks may get the same one.
  Value streamed_tile(Scalar scalar, const Shape& shape, size_t depth_axis, Value k, int64_t steps) {
    enum Kind : uint8_t { Slice, List, GatheredRows, AffineGather, Advancing, Halves, Count };
    const int64_t kind = one_in(2) ? below(Count) : int64_t{Count};
    const size_t other_axis = 1 - depth_axis;
    Shape counts{2, 2};
    counts[depth_axis] = steps;
    const Shape extents = ragged(shape, counts);
    if (kind == Advancing && loop_ && k == loop_->counter)
      return advancing_gather(scalar, shape, extents, depth_axis);
    if (kind == Halves) {
      Shape half = shape;
      const int64_t axis = below(2);
      half[axis] /= 2;
      if (half[axis] >= 8)
        return out_->make(Opcode::Cat,
                          {streamed_tile(scalar, half, depth_axis, k, steps),
                           streamed_tile(scalar, half, depth_axis, k, steps)},
                          Type::tile(scalar, shape), {{Attr::Axis, axis}});
    }
    const auto new_array = [&] {
      return kind == Slice                     ? add_slice(scalar, extents)
             : kind == List && may_take_lists_ ? add_list(scalar, extents)
                                               : add_array(scalar, extents, true);
    };
    // What is made inside the loop may differ from one iteration to the next, as pages do.
    const auto mostly_before_loop = [&](const auto& build) {
      if (!loop_ || one_in(4)) return build();
      const std::vector<Value> counters = counters_;
      counters_.pop_back();
      auto built = before_loop(build);
      counters_ = counters;
      return built;
    };
    const Array array = mostly_before_loop(new_array);
    std::array<Value, 2> at{};
    at[other_axis] =
        out_->binary(Opcode::AndI, out_->binary(Opcode::ShrI, counters_[0], integer(below(3))), integer(1));
    at[depth_axis] = k;
    if (kind != GatheredRows && kind != AffineGather) return load(partition(array, shape), at[0], at[1]);
    for (const size_t axis : {0, 1}) at[axis] = positions(at[axis], shape[axis], shape[axis]);
    if (kind == GatheredRows) {
      const size_t axis = one_in(4) ? 1 : 0;
      at[axis] = out_->binary(Opcode::AddI, at[axis],
                              mostly_before_loop([&] { return loaded_integers({shape[axis]}); }));
    }
    return gather(pointers(array, at));
  }

  /// The same, but the array may hold another type.
  Value streamed(Scalar scalar, const Shape& shape, size_t depth_axis, Value k, int64_t steps) {
    const Scalar stored = scalar == Scalar::TF32 ? Scalar::F32 : one_in(8) ? Scalar::I8 : scalar;
    const Value tile = streamed_tile(stored, shape, depth_axis, k, steps);
    if (stored == scalar) return tile;
    return stored == Scalar::I8 ? out_->convert(Opcode::IToF, tile, scalar, sign(true))
                                : out_->convert(Opcode::FToF, tile, scalar);
  }
};

}  // namespace anytile::fuzz
