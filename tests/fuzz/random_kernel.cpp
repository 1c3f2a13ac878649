#include "fuzz/random_kernel.h"

#include <random>

#include "support/support.h"
#include "transform/rewriter.h"

namespace anytile::fuzz {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;
using ir::Shape;
using ir::Type;
using ir::Value;
using transform::Rewriter;

constexpr std::array kScalars{Scalar::F32, Scalar::F32,      Scalar::F16,   Scalar::BF16, Scalar::I32,
                              Scalar::I32, Scalar::I8,       Scalar::I16,   Scalar::I64,  Scalar::F64,
                              Scalar::I1,  Scalar::F8E4M3FN, Scalar::F8E5M2};
constexpr int64_t kLargestTile = 8192;

class Generator {
 public:
  Generator(int64_t blocks, Focus focus)
      : focus_(focus),
        kernel_{{"fuzz", {}, {}, {}}, {}, {blocks, 1, 1}},
        top_(kernel_.function, kernel_.function.body) {
    counters_.push_back(top_.add(Opcode::BlockId, {}, std::vector(3, Type::tile(Scalar::I32)))[0]);
  }

  RandomKernel run(const std::vector<uint64_t>& steps) {
    for (const uint64_t seed : steps) {
      random_.seed(seed);
      if (focus_ == Focus::Pipelines)
        pool_.push_back(one_in(6) && !is_crowded() ? long_rows()
                        : one_in(2)                ? chained_products()
                                                   : pipelined_product());
      else
        grow();
      if (one_in(2) || seed == steps.back()) store(pool_.back());
    }
    top_.add(Opcode::Return, {});
    return std::move(kernel_);
  }

 private:
  struct Array {
    Value pointer;
    std::array<Value, 2> extents, strides;
    Type tensor;
    Value view;
  };

  int64_t below(size_t n) { return static_cast<int64_t>(random_() % n); }
  bool one_in(size_t n) { return below(n) == 0; }
  template <typename Items>
  typename Items::value_type pick(const Items& items) {
    return items[below(items.size())];
  }
  Type type(Value value) const { return kernel_.function.type(value); }
  Value integer(int64_t n) { return out_->constant(Scalar::I32, n); }
  static ir::Attributes sign(bool is_signed) { return {{Attr::Signed, is_signed}}; }

  Shape random_shape(int64_t size, size_t rank) {
    Shape shape(rank, 1);
    for (int64_t left = size; left > 1; left /= 2) shape[one_in(3) ? rank - 1 : below(rank)] *= 2;
    return shape;
  }

  /// A new argument, described to the kernel as the front end would describe it.
  Array add_array(Scalar scalar, const Shape& extents, bool small_integers = false) {
    const int64_t vector = 16 / ir::byte_size(scalar), inner = one_in(3) ? 0 : 1, gap = one_in(10) ? 2 : 1;
    RandomArray spec{scalar, extents, {gap, gap}, one_in(10), small_integers};
    spec.strides[1 - inner] = round_up(extents[inner] * gap, one_in(6) ? 1 : vector) * (one_in(20) ? -1 : 1);
    const auto parameter = [&](const Type& parameter_type, int64_t number, int64_t factor) {
      ir::Attributes attrs{{Attr::DivisibleBy, number % factor == 0 ? factor : 1}};
      if (number >= 0 && !parameter_type.element.is_pointer) attrs.set(Attr::Lower, 0);
      return out_->make(Opcode::Assume, {top_.add_argument(parameter_type)}, parameter_type, attrs);
    };
    Array array{parameter(Type::tile(ir::Element{scalar, true}), spec.misalignment, 16),
                {},
                {},
                {Type::Kind::TensorView, {scalar}},
                {}};
    std::vector<Value> operands{array.pointer};
    for (const size_t axis : {0, 1})
      operands.push_back(array.extents[axis] = parameter(Type::tile(Scalar::I32), extents[axis], vector));
    for (const size_t axis : {0, 1}) {
      const Value stride = parameter(Type::tile(Scalar::I32), spec.strides[axis], vector);
      array.strides[axis] = spec.strides[axis] == 1 ? integer(1) : stride;
      array.tensor.extents.push_back(ir::kDynamic);
      array.tensor.strides.push_back(spec.strides[axis] == 1 ? 1 : ir::kDynamic);
      if (spec.strides[axis] != 1) operands.push_back(stride);
    }
    array.view = out_->make(Opcode::MakeTensorView, operands, array.tensor);
    kernel_.arrays.push_back(std::move(spec));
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

  Value index_below(int64_t count) { return out_->binary(Opcode::RemI, pick(counters_), integer(count)); }

  /// The pointers and mask of the tile at (row, column), in elements.
  std::pair<Value, Value> pointers(const Array& array, const Shape& tile, std::array<Value, 2> corner) {
    Value offsets = out_->constant(Scalar::I64, 0), mask = out_->constant(Scalar::I1, 1);
    const auto wide = [&](Value value) { return out_->resize(value, Scalar::I64, true); };
    for (const size_t axis : {0, 1}) {
      const Value at = wide(out_->broadcast(
          out_->along(out_->binary(Opcode::AddI, corner[axis], out_->iota(Scalar::I32, tile[axis])), axis, 2),
          tile));
      mask =
          out_->binary(Opcode::AndI, mask, out_->compare(ir::Predicate::Less, at, wide(array.extents[axis])));
      offsets =
          out_->binary(Opcode::AddI, offsets, out_->binary(Opcode::MulI, at, wide(array.strides[axis])));
    }
    return {out_->binary(Opcode::Offset, array.pointer, offsets), mask};
  }

  Value random_load(Scalar scalar, const Shape& tile) {
    const Shape counts{1 + below(3), 1 + below(2)};
    const Array array = add_array(scalar, ragged(tile, counts));
    const Value row = index_below(counts[0]), column = index_below(counts[1]);
    if (one_in(3)) {
      const auto corner = [&](Value index, size_t axis) {
        return out_->binary(Opcode::MulI, index, integer(one_in(4) ? below(9) - 4 : tile[axis]));
      };
      const auto [places, mask] = pointers(array, tile, {corner(row, 0), corner(column, 1)});
      return out_->add(Opcode::LoadPtr, {places, mask, out_->broadcast(out_->constant(scalar, 1), tile), {}},
                       {Type::tile(scalar, tile), Type::token()})[0];
    }
    if (one_in(8))
      return load(partition(array, tile, false, {1 + below(tile[0]), 1 + below(tile[1])}), row, column);
    return one_in(4) ? load(partition(array, {tile[1], tile[0]}, true), column, row)
                     : load(partition(array, tile), row, column);
  }

  Value as_matrix(Value value) {
    return type(value).rank() == 2 ? value : out_->reshape(value, random_shape(type(value).size(), 2));
  }

  /// To this block's own part of a new array. Returns the array and the store's token.
  std::pair<Array, Value> store(Value value) {
    value = as_matrix(value);
    const Shape tile = type(value).shape;
    const Array array = add_array(type(value).scalar(), ragged(tile, {kernel_.grid[0], 1}));
    if (!one_in(3))
      return {array,
              out_->make(Opcode::StoreView, {value, partition(array, tile), {}, counters_[0], integer(0)},
                         Type::token())};
    const auto [places, mask] =
        pointers(array, tile, {out_->binary(Opcode::MulI, counters_[0], integer(tile[0])), integer(0)});
    return {array, out_->make(Opcode::StorePtr, {places, value, mask, {}}, Type::token())};
  }

  Value cast(Value value, Scalar to) {
    const Scalar from = type(value).scalar();
    if (from == to) return value;
    if (!ir::is_float(from))
      return ir::is_float(to) ? out_->convert(Opcode::IToF, value, to, sign(one_in(2)))
                              : out_->resize(value, to, one_in(2));
    if (ir::is_float(to))
      return out_->convert(Opcode::FToF, value, to, {{Attr::Rounding, one_in(4) ? below(4) : 0}});
    return out_->convert(
        Opcode::FToI, value, to,
        {{Attr::Signed, below(2)}, {Attr::Rounding, static_cast<int64_t>(ir::Rounding::IntegerToZero)}});
  }

  /// Some tile of the pool, cut or repeated to this type.
  Value like(const Type& wanted) {
    Value value = pick(pool_);
    const int64_t size = type(value).size();
    if (size > wanted.size())
      value = out_->make(Opcode::Extract, {out_->reshape(value, {size}), index_below(2)},
                         Type::tile(type(value).element, {wanted.size()}));
    if (size < wanted.size())
      value = out_->broadcast(out_->along(out_->reshape(value, {size}), 0, 2), {size, wanted.size() / size});
    if (size < wanted.size() && one_in(2)) value = permuted(value);
    return cast(out_->reshape(value, wanted.shape), wanted.scalar());
  }

  /// From 0 to 3.
  Value small(Value value, Scalar to) {
    value = out_->binary(Opcode::AndI, cast(value, Scalar::I32), integer(3));
    return cast(value, to);
  }

  Value permuted(Value value) {
    const Type from = type(value);
    ir::Integers order;
    for (size_t axis = 0; axis < from.rank(); ++axis)
      order.insert(order.begin() + (one_in(3) ? below(axis + 1) : 0), static_cast<int64_t>(axis));
    Shape shape;
    for (const int64_t axis : order) shape.push_back(from.shape[axis]);
    return out_->make(Opcode::Permute, {value}, Type::tile(from.element, shape),
                      {{Attr::Permutation, order}});
  }

  Value arithmetic(Value a) {
    const Type tile = type(a);
    const Value b = like(tile);
    const bool is_float = tile.element.is_float();
    if (one_in(5)) {
      const ir::Attributes attrs{{Attr::Predicate, below(6)},
                                 {is_float ? Attr::Ordered : Attr::Signed, below(2)}};
      return out_->select(out_->make(is_float ? Opcode::CmpF : Opcode::CmpI, {a, b},
                                     Type::tile(Scalar::I1, tile.shape), attrs),
                          a, like(tile));
    }
    const Opcode code =
        is_float ? pick(std::array{Opcode::AddF, Opcode::SubF, Opcode::MulF, Opcode::DivF, Opcode::Fma,
                                   Opcode::Sqrt, Opcode::MaxF, Opcode::MinF, Opcode::NegF, Opcode::Floor})
                 : pick(std::array{Opcode::AddI, Opcode::SubI, Opcode::MulI, Opcode::DivI, Opcode::RemI,
                                   Opcode::MaxI, Opcode::MinI, Opcode::ShlI, Opcode::ShrI, Opcode::XorI,
                                   Opcode::MulHiI, Opcode::AbsI});
    ir::Attributes attrs;
    for (const Attr attr : {Attr::Signed, Attr::PropagateNaN})
      if (ir::info(code).accepts(attr)) attrs.set(attr, below(2));
    if (code == Opcode::DivI ||
        (ir::info(code).accepts(Attr::Rounding) && tile.scalar() == Scalar::F32 && one_in(4)))
      attrs.set(Attr::Rounding, 1 + below(3));
    std::vector<Value> operands{a, b, a};
    operands.resize(ir::info(code).single_operands());
    return out_->make(code, operands, tile, attrs);
  }

  Value fold(Value value) {
    const bool sums = one_in(2), is_scan = one_in(3);
    if (sums && type(value).element.is_float()) value = small(value, Scalar::F32);
    if (type(value).scalar() != Scalar::F32 && type(value).element.is_float())
      value = cast(value, Scalar::F32);
    Type result = type(value);
    const bool is_float = result.element.is_float();
    const Opcode code = is_float ? (sums ? Opcode::AddF : Opcode::MaxF) : sums ? Opcode::AddI : Opcode::MaxI;
    const int64_t axis = below(result.rank());
    ir::Attributes attrs{{Attr::Axis, axis},
                         {Attr::Identities, ir::Integers{code == Opcode::MaxF ? 0xff800000 : 0}}};
    if (is_scan) attrs.set(Attr::Reverse, below(2));
    if (!is_scan) result.shape.erase(result.shape.begin() + axis);
    ir::Block body;
    ir::Builder combiner(kernel_.function, body);
    const Type scalar = Type::tile(result.element);
    combiner.add(
        Opcode::Yield,
        combiner.add(code, {combiner.add_argument(scalar), combiner.add_argument(scalar)}, {scalar}));
    const Value folded =
        out_->add(is_scan ? Opcode::Scan : Opcode::Reduce, {value}, {result}, attrs, {body})[0];
    if (!is_scan) result.shape.insert(result.shape.begin() + axis, 1);
    return one_in(2) ? out_->reshape(folded, result.shape)
                     : out_->broadcast(out_->reshape(folded, result.shape), type(value).shape);
  }

  /// Builds a region with `fill`. What it adds to the pool stays inside.
  ir::Block region(const std::function<void()>& fill) {
    ir::Block block;
    Rewriter inner(kernel_.function, block);
    Rewriter* const outer = std::exchange(out_, &inner);
    const auto sizes = std::pair(pool_.size(), counters_.size());
    ++depth_;
    fill();
    --depth_;
    pool_.resize(sizes.first);
    counters_.resize(sizes.second);
    out_ = outer;
    return block;
  }

  Value grown_like(const Type& wanted) {
    for (int64_t n = below(3); n >= 0; --n) grow();
    return arithmetic(like(wanted));
  }

  Value condition() { return out_->compare(ir::Predicate::Less, index_below(3), integer(1 + below(2))); }

  Value counted_loop(Value initial, Value trips,
                     const std::function<Value(Value counter, Value carried)>& body) {
    const ir::Block block = region([&] {
      const Value counter = counters_.emplace_back(out_->add_argument(Type::tile(Scalar::I32)));
      out_->add(Opcode::Continue, {body(counter, out_->add_argument(type(initial)))});
    });
    return out_->add(Opcode::For, {integer(0), trips, integer(1), initial}, {type(initial)}, {}, {block})[0];
  }

  Value control_flow(Value value) {
    const Type tile = type(value);
    const auto yields = [&] { return region([&] { out_->add(Opcode::Yield, {grown_like(tile)}); }); };
    if (one_in(2)) return out_->add(Opcode::If, {condition()}, {tile}, {}, {yields(), yields()})[0];
    return counted_loop(
        value, out_->binary(Opcode::AddI, index_below(3), integer(below(2))), [&](Value, Value carried) {
          pool_.push_back(carried);
          if (one_in(4)) {
            const ir::Block leaves = region([&] {
              one_in(4) ? out_->add(Opcode::Return, {}) : out_->add(Opcode::Continue, {like(tile)});
            });
            out_->add(Opcode::If, {condition()}, {}, {},
                      {leaves, region([&] { out_->add(Opcode::Yield, {}); })});
          }
          return out_->select(like(Type::tile(Scalar::I1, tile.shape)), carried, grown_like(tile));
        });
  }

  Value product() {
    const Scalar factor = pick(std::array{Scalar::F16, Scalar::F16, Scalar::BF16, Scalar::BF16, Scalar::F32,
                                          Scalar::I8, Scalar::F8E4M3FN});
    const Scalar sum = factor == Scalar::I8 ? Scalar::I32 : Scalar::F32;
    const int64_t least = one_in(3) ? 1 : 16, rows = (least == 1 ? 1 : 64) << below(least == 1 ? 6 : 2),
                  columns = least << below(4), depth = least << below(3), steps = 1 + below(6);
    const auto multiply = [&](Value a, Value b, Value c) {
      return out_->make(sum == Scalar::I32 ? Opcode::MmaI : Opcode::MmaF, {a, b, c}, type(c),
                        sum == Scalar::I32
                            ? ir::Attributes{{Attr::Signed, below(2)}, {Attr::SignedRhs, below(2)}}
                            : ir::Attributes{});
    };
    const auto computed = [&](const Shape& shape, Scalar to) {
      return small(like(Type::tile(Scalar::I32, shape)), to);
    };
    const auto factor_at = [&](const Shape& shape, size_t depth_axis, Value k) {
      if (one_in(6)) return computed(shape, factor);
      Shape counts{2, 2};
      counts[depth_axis] = steps;
      const Array array = add_array(factor, ragged(shape, counts), true);
      std::array at{index_below(2), index_below(2)};
      at[depth_axis] = k;
      if (!one_in(4)) return load(partition(array, shape), at[0], at[1]);
      return out_->make(Opcode::Permute, {load(partition(array, {shape[1], shape[0]}, true), at[1], at[0])},
                        Type::tile(factor, shape), {{Attr::Permutation, ir::Integers{1, 0}}});
    };
    const Value hoisted = one_in(5) ? factor_at({rows, depth}, 1, integer(0)) : Value{};
    return counted_loop(computed({rows, columns}, sum), one_in(3) ? index_below(steps) : integer(steps),
                        [&](Value k, Value total) {
                          const Value a = hoisted ? hoisted : factor_at({rows, depth}, 1, k);
                          total = multiply(a, factor_at({depth, columns}, 0, k), total);
                          return one_in(5) ? multiply(a, factor_at({depth, columns}, 0, k), total) : total;
                        });
  }

  /// With this many blocks, a resident one takes several. Tiles stay small, for the interpreter's sake.
  bool is_crowded() const { return kernel_.grid[0] > 8; }

  /// The same for all blocks, or not. It may be zero.
  Value trips_up_to(int64_t most) {
    return one_in(3) ? index_below(most + 1) : integer(one_in(8) ? 0 : most);
  }

  /// Tile `k` along `depth_axis` of a new array. Neighbouring blocks may get the same one.
  Value streamed(Scalar scalar, const Shape& shape, size_t depth_axis, Value k, int64_t steps) {
    Shape counts{2, 2};
    counts[depth_axis] = steps;
    const Scalar stored = scalar == Scalar::TF32 ? Scalar::F32 : one_in(8) ? Scalar::I8 : scalar;
    const Array array = add_array(stored, ragged(shape, counts), true);
    const Value pair = out_->binary(Opcode::ShrI, counters_[0], integer(below(3)));
    std::array<Value, 2> at{};
    at.fill(out_->binary(Opcode::AndI, pair, integer(1)));
    at[depth_axis] = k;
    const Value tile = load(partition(array, shape), at[0], at[1]);
    if (stored == scalar) return tile;
    return stored == Scalar::I8 ? out_->convert(Opcode::IToF, tile, scalar, sign(true))
                                : out_->convert(Opcode::FToF, tile, scalar);
  }

  Value multiplied(Value a, Value b, Value sum) {
    if (type(sum).element.is_float()) return out_->make(Opcode::MmaF, {a, b, sum}, type(sum));
    return out_->make(Opcode::MmaI, {a, b, sum}, type(sum),
                      {{Attr::Signed, below(2)}, {Attr::SignedRhs, below(2)}});
  }

  Value zeros(Scalar scalar, const Shape& shape) { return out_->broadcast(out_->constant(scalar, 0), shape); }

  Value pipelined_product() {
    const Scalar factor = pick(std::array{Scalar::F16, Scalar::BF16, Scalar::TF32, Scalar::F32, Scalar::I8,
                                          Scalar::F8E4M3FN, Scalar::F8E5M2});
    const Scalar sum = factor == Scalar::I8                 ? Scalar::I32
                       : factor == Scalar::F16 && one_in(3) ? Scalar::F16
                                                            : Scalar::F32;
    const int64_t rows = 16 << below(is_crowded() ? 4 : 5),
                  columns = 16 << below(is_crowded() || rows == 256 ? 3 : 5),
                  depth = 16 << below(is_crowded() ? 2 : 4),
                  steps = 1 + below(is_crowded() || sum == Scalar::F16 ? 3 : 10);
    return counted_loop(zeros(sum, {rows, columns}), trips_up_to(steps), [&](Value k, Value total) {
      const Value a = streamed(factor, {rows, depth}, 1, k, steps);
      return multiplied(a, streamed(factor, {depth, columns}, 0, k, steps), total);
    });
  }

  /// Shaped like attention: the first product's result, worked on, is a factor of the second.
  Value chained_products() {
    const Scalar factor =
        pick(std::array{Scalar::F16, Scalar::BF16, Scalar::BF16, Scalar::TF32, Scalar::F8E4M3FN});
    const int64_t rows = 64 << below(is_crowded() ? 2 : 3), keys = 16 << below(is_crowded() ? 1 : 3),
                  features = 16 << below(is_crowded() ? 1 : 3), steps = 1 + below(is_crowded() ? 3 : 10);
    const Value queries = streamed(factor, {rows, features}, 1, integer(0), 1);
    return counted_loop(zeros(Scalar::F32, {rows, features}), trips_up_to(steps), [&](Value j, Value total) {
      Value scores = multiplied(queries, streamed(factor, {features, keys}, 1, j, steps),
                                zeros(Scalar::F32, {rows, keys}));
      if (one_in(2)) {
        const auto yields = [&](Opcode code) {
          return region([&] { out_->add(Opcode::Yield, {out_->make(code, {scores}, type(scores))}); });
        };
        scores = out_->add(Opcode::If, {condition()}, {type(scores)}, {},
                           {yields(Opcode::NegF), yields(Opcode::AbsF)})[0];
      }
      const Value largest = out_->along(out_->reduce(Opcode::MaxF, scores, 1, 0xff800000), 0, 2);
      const Value weights = small(out_->binary(Opcode::SubF, scores, largest), factor);
      if (one_in(2)) total = out_->binary(Opcode::AddF, total, largest);
      return multiplied(weights, streamed(factor, {keys, features}, 0, j, steps), total);
    });
  }

  /// Tiles that a cluster shares out.
  Value long_rows() {
    const Shape shape{1 << below(2), 16384 << below(3)};
    const Value row = random_load(pick(kScalars), shape);
    const auto folded = [&](Value value) { return cast(fold(fold(value)), type(value).scalar()); };
    if (!one_in(4)) return folded(row);
    return counted_loop(row, integer(2), [&](Value, Value carried) {
      return out_->broadcast(folded(carried), type(row).shape);
    });
  }

  Value through_memory(Value value) {
    value = as_matrix(value);
    const Shape tile = type(value).shape;
    const auto [array, token] = store(value);
    return load(partition(array, {tile[1], tile[0]}, true), integer(0), counters_[0], token);
  }

  Value sliced(Value value) {
    Type tile = type(value);
    const int64_t axis = below(tile.rank());
    if (one_in(2) && tile.size() < kLargestTile) {
      const Value other = like(tile);
      tile.shape[axis] *= 2;
      return out_->make(Opcode::Cat, {value, other}, tile, {{Attr::Axis, axis}});
    }
    std::vector<Value> operands{value};
    for (int64_t& extent : tile.shape) {
      const int64_t slices = int64_t{1} << below(exponent_of(extent) + 1);
      extent /= slices;
      operands.push_back(index_below(slices));
    }
    if (one_in(2)) return out_->make(Opcode::Extract, operands, tile);
    operands.insert(operands.begin(), like(tile));
    return out_->make(Opcode::Insert, operands, type(value));
  }

  /// All blocks add to one array. The order does not matter for integers.
  Value accumulated(Value value) {
    const Value addend = cast(as_matrix(value), pick(std::array{Scalar::I16, Scalar::I32, Scalar::I64}));
    const Value view =
        partition(add_array(type(addend).scalar(), ragged(type(addend).shape, {1, 1})), type(addend).shape);
    const auto mode = static_cast<int64_t>(pick(std::array{
        ir::AtomicMode::Add, ir::AtomicMode::Xor, ir::AtomicMode::Max, ir::AtomicMode::UnsignedMin}));
    out_->add(Opcode::AtomicReduceView, {view, addend, {}, integer(0), integer(0)}, {Type::token()},
              {{Attr::AtomicMode, mode}, {Attr::Semantics, 1}, {Attr::Scope, 1}});
    return addend;
  }

  Value step() {
    const int64_t choice = pool_.empty() ? 0 : below(16);
    if (choice < 2)
      return random_load(pick(kScalars), random_shape(int64_t{1} << below(exponent_of(kLargestTile) + 1), 2));
    const Value value = one_in(2) ? pool_.back() : pick(pool_);
    switch (choice) {
      case 2: return cast(value, pick(kScalars));
      case 3: return out_->reshape(value, random_shape(type(value).size(), 1 + below(4)));
      case 4: return permuted(value);
      case 5:
      case 6: return fold(value);
      case 7: return sliced(value);
      case 8: return depth_ < 2 ? control_flow(value) : value;
      case 9: return depth_ < 2 ? product() : value;
      case 10: return depth_ == 0 ? through_memory(value) : value;
      case 11: return one_in(3) ? accumulated(value) : out_->iota(Scalar::I32, type(value).size());
      default: return arithmetic(value);
    }
  }

  void grow() {
    const Value value = step();
    pool_.push_back(value);
  }

  Focus focus_;
  RandomKernel kernel_;
  Rewriter top_;
  Rewriter* out_ = &top_;
  std::mt19937_64 random_;
  std::vector<Value> pool_;      ///< The tiles in scope.
  std::vector<Value> counters_;  ///< The block's number, and the counters of the loops around.
  int depth_ = 0;
};

}  // namespace

RandomKernel random_kernel(const std::vector<uint64_t>& steps, int64_t blocks, Focus focus) {
  return Generator(blocks, focus).run(steps);
}

}  // namespace anytile::fuzz
