// Steps that cover the language: arithmetic, shapes, reductions and control flow.
#pragma once

#include "fuzz/array_accesses.h"

namespace anytile::fuzz {

class LanguageSteps : public ArrayAccesses {
 public:
  using ArrayAccesses::ArrayAccesses;

 protected:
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

  Value grown_like(const Type& wanted) {
    for (int64_t n = below(3); n >= 0; --n) grow();
    return arithmetic(like(wanted));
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

  Value mma() {
    const Scalar operand = pick(std::array{Scalar::F16, Scalar::F16, Scalar::BF16, Scalar::BF16, Scalar::F32,
                                           Scalar::I8, Scalar::F8E4M3FN});
    const Scalar sum = operand == Scalar::I8 ? Scalar::I32 : Scalar::F32;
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
    const auto operand_at = [&](const Shape& shape, size_t depth_axis, Value k) {
      if (one_in(6)) return computed(shape, operand);
      Shape counts{2, 2};
      counts[depth_axis] = steps;
      const Array array = add_array(operand, ragged(shape, counts), true);
      std::array at{index_below(2), index_below(2)};
      at[depth_axis] = k;
      if (!one_in(4)) return load(partition(array, shape), at[0], at[1]);
      return out_->make(Opcode::Permute, {load(partition(array, {shape[1], shape[0]}, true), at[1], at[0])},
                        Type::tile(operand, shape), {{Attr::Permutation, ir::Integers{1, 0}}});
    };
    const Value hoisted = one_in(5) ? operand_at({rows, depth}, 1, integer(0)) : Value{};
    return counted_loop(computed({rows, columns}, sum), one_in(3) ? index_below(steps) : integer(steps),
                        [&](Value k, Value total) {
                          const Value a = hoisted ? hoisted : operand_at({rows, depth}, 1, k);
                          total = multiply(a, operand_at({depth, columns}, 0, k), total);
                          return one_in(5) ? multiply(a, operand_at({depth, columns}, 0, k), total) : total;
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
      case 9: return depth_ < 2 ? mma() : value;
      case 10: return depth_ == 0 ? through_memory(value) : value;
      case 11: return one_in(3) ? accumulated(value) : out_->iota(Scalar::I32, type(value).size());
      default: return arithmetic(value);
    }
  }

  void grow() {
    const Value value = step();
    pool_.push_back(value);
  }
};

}  // namespace anytile::fuzz
