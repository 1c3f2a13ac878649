#include "analysis/index_facts.h"

#include <random>

#include "check/tile.h"
#include "ir/arithmetic.h"
#include "ir/builder.h"
#include "ir/verifier.h"
#include "test_support.h"

namespace anytile::analysis {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Value;

TEST(IndexFacts, SeeTheVectorsOfAMaskedGather) {
  const ir::Function kernel = kernel_of("%base: ptr<f32>, %n: i32, %block: i32", R"(
    %p: ptr<f32> = assume<divisible_by=16> %base
    %m: i32 = assume<divisible_by=8> %n
    %size: i32 = constant<values=[256]>
    %first: i32 = muli %block, %size
    %p1: ptr<f32>[1] = reshape %p
    %m1: i32[1] = reshape %m
    %first1: i32[1] = reshape %first
    %ps: ptr<f32>[256] = broadcast %p1
    %ms: i32[256] = broadcast %m1
    %firsts: i32[256] = broadcast %first1
    %iota: i32[256] = iota
    %at: i32[256] = addi %firsts, %iota
    %mask: i1[256] = cmpi<predicate=lt> %at, %ms
    %pointers: ptr<f32>[256] = offset %ps, %at)");
  const IndexFacts facts(kernel);
  const auto from_end = [&](size_t n) {
    return facts[kernel.body.ops.rbegin()[static_cast<int64_t>(n)].result()].axes[0];
  };
  EXPECT_EQ(from_end(1).contiguity, 256);
  EXPECT_EQ(from_end(1).divisibility, 16);
  EXPECT_EQ(from_end(2).constancy, 8);
  EXPECT_EQ(from_end(2).convexity, 256);
}

/// Random index arithmetic on narrow integers, which wrap often, evaluated as it is built.
class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    const Value row = add(Opcode::Iota, {}, ir::Type::tile(ir::Scalar::I8, {64}));
    add(Opcode::Reshape, {row}, ir::Type::tile(ir::Scalar::I8, {8, 8}));
    for (int step = 0; step < 40; ++step) grow();
    builder_.add(Opcode::Return, {});
  }

  ir::Function function;
  std::vector<check::Tile> tiles;

 private:
  int64_t below(size_t n) { return static_cast<int64_t>(random_() % n); }

  Value add(Opcode code, const std::vector<Value>& operands, const ir::Type& type,
            ir::Attributes attrs = {}) {
    const Value value = builder_.add(code, operands, {type}, std::move(attrs))[0];
    const ir::Op& op = function.body.ops.back();
    std::vector<const check::Tile*> inputs;
    inputs.reserve(operands.size());
    for (const Value operand : operands) inputs.push_back(&tiles[operand.id]);
    check::Tile tile{std::vector<uint64_t>(type.size())};
    for (size_t i = 0; operands.empty() && i < tile.size(); ++i)
      tile.bits[i] = code == Opcode::Iota ? i : op.attrs.integers(Attr::Values)[0];
    if (op.is_elementwise())
      ir::Arithmetic(function, op).apply({{inputs.front()->bits, inputs.back()->bits}}, tile.bits);
    else if (!operands.empty())
      check::rearrange(function, op, inputs, tile);
    tiles.push_back(std::move(tile));
    return value;
  }

  Value partner_for(const ir::Type& type) {
    for (int tries = 0; tries < 4; ++tries)
      if (const Value other{static_cast<uint32_t>(below(tiles.size()))}; function.type(other) == type)
        return other;
    const auto bits = static_cast<int64_t>(below(256) << below(5) & low_bits(ir::bit_width(type.scalar())));
    return add(Opcode::Constant, {}, type, {{Attr::Values, ir::Integers{bits}}});
  }

  void grow() {
    const Value a{static_cast<uint32_t>(below(tiles.size()))};
    const ir::Type type = function.type(a);
    const ir::Shape& shape = type.shape;
    const int64_t choice = below(9), columns = int64_t{1} << below(7);
    if (choice < 4) {
      add(std::array{Opcode::AddI, Opcode::SubI, Opcode::MulI, Opcode::AndI}[choice], {a, partner_for(type)},
          type);
    } else if (choice == 4) {
      add(Opcode::CmpI, {a, partner_for(type)}, ir::Type::tile(ir::Scalar::I1, shape),
          {{Attr::Predicate, below(6)}, {Attr::Signed, below(2)}});
    } else if (choice == 5 && type.scalar() == ir::Scalar::I16) {
      add(Opcode::TruncI, {a}, ir::Type::tile(ir::Scalar::I8, shape));
    } else if (choice == 5) {
      add(Opcode::ExtI, {a}, ir::Type::tile(ir::Scalar::I16, shape), {{Attr::Signed, below(2)}});
    } else if (choice == 6 && shape.size() == 2) {
      add(Opcode::Permute, {a}, ir::Type::tile(type.element, {shape[1], shape[0]}),
          {{Attr::Permutation, ir::Integers{1, 0}}});
    } else if (choice == 7 && shape.size() == 2 && shape[0] == 1) {
      add(Opcode::Broadcast, {a}, ir::Type::tile(type.element, {2, shape[1]}));
    } else {
      add(Opcode::Reshape, {a}, ir::Type::tile(type.element, {type.size() / columns, columns}));
    }
  }

  ir::Builder builder_{function, function.body};
  std::mt19937 random_;
};

bool hold_along(const AxisFacts& facts, const check::Tile& tile, const ir::Type& type, size_t axis) {
  const int64_t stride = ir::row_major_strides(type.shape)[axis];
  for (int64_t i = 0; i < std::ssize(tile); ++i) {
    const int64_t at = i / stride % type.shape[axis];
    const auto earlier = [&](int64_t steps) { return tile.bits[i - steps * stride]; };
    const uint64_t bits = tile.bits[i];
    if (at % facts.contiguity == 0 ? bits % facts.divisibility != 0
                                   : bits != ((earlier(1) + 1) & low_bits(ir::bit_width(type.scalar()))))
      return false;
    if (at % facts.constancy != 0 && bits != earlier(1)) return false;
    for (int64_t back = 2; type.scalar() == ir::Scalar::I1 && back <= at % facts.convexity; ++back)
      if (bits && !earlier(1) && earlier(back)) return false;
  }
  return true;
}

TEST(IndexFacts, HoldForRandomArithmetic) {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    const RandomIndices program(seed);
    ir::verify(program.function);
    const IndexFacts facts(program.function);
    for (Value value{0}; value.id < program.tiles.size(); ++value.id) {
      const ir::Type& type = program.function.type(value);
      bool hold = std::ranges::all_of(program.tiles[value.id].bits, [&](uint64_t bits) {
        const int64_t number = sign_extend(bits, ir::bit_width(type.scalar()));
        return number >= facts[value].lowest && number <= facts[value].highest &&
               number % facts[value].divisibility == 0;
      });
      for (size_t axis = 0; axis < type.rank(); ++axis)
        hold &= hold_along(facts[value].axes[axis], program.tiles[value.id], type, axis);
      ASSERT_TRUE(hold) << "seed " << seed << ", %" << value.id << " of\n" << ir::print(program.function);
    }
  }
}

}  // namespace
}  // namespace anytile::analysis
