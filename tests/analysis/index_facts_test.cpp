#include "analysis/index_facts.h"

#include <random>

#include "check/tile.h"
#include "ir/arithmetic.h"
#include "ir/verifier.h"
#include "test_support.h"
#include "transform/rewriter.h"

namespace anytile::analysis {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;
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

/// The facts of the last value that `body` defines.
TileFacts facts_of_last(std::string_view parameters, std::string_view body) {
  const ir::Function kernel = kernel_of(parameters, body);
  return IndexFacts(kernel)[kernel.body.ops.rbegin()[1].results.back()];
}

constexpr std::string_view kPositions = R"(
    %first: i32 = assume<divisible_by=1024> %n
    %first1: i32[1] = reshape %first
    %firsts: i32[1024] = broadcast %first1
    %iota: i32[1024] = iota
    %i: i32[1024] = addi %firsts, %iota
    %zero: i32[1024] = constant<values=[0]>
    %width: i32[1024] = constant<values=[192]>)";

TEST(IndexFacts, SeeThroughPythonsDivisionAndRemainder) {
  const TileFacts facts = facts_of_last("%n: i32", std::string(kPositions) + R"(
    %row: i32[1024] = divi<sign=signed, rounding=negative_inf> %i, %width
    %r: i32[1024] = remi<sign=signed> %i, %width
    %negative: i1[1024] = cmpi<predicate=lt, sign=signed> %r, %zero
    %nonzero: i1[1024] = cmpi<predicate=ne, sign=signed> %r, %zero
    %wrong: i1[1024] = andi %negative, %nonzero
    %mended: i32[1024] = addi %r, %width
    %column: i32[1024] = select %wrong, %mended, %r
    %start: i32[1024] = muli %row, %width
    %at: i32[1024] = addi %start, %column)");
  EXPECT_EQ(facts.axes[0].contiguity, 64);
  EXPECT_EQ(facts.axes[0].divisibility, 64);
}

TEST(IndexFacts, FollowWhatALoopCarries) {
  const TileFacts facts = facts_of_last("%n: i32", std::string(kPositions) + R"(
    %last: i32[1024] = for %n, %n, %n, %i (%k: i32, %at: i32[1024]) {
      %next: i32[1024] = addi %at, %width
      continue %next
    })");
  EXPECT_EQ(facts.axes[0].contiguity, 1024);
  EXPECT_EQ(facts.axes[0].divisibility, 64);
}

TEST(IndexFacts, BoundALoopsCounter) {
  const ir::Function kernel = kernel_of("", R"(
    %four: i32 = constant<values=[4]>
    %end: i32 = constant<values=[99]>
    for %four, %end, %four (%k: i32) {
      continue
    })");
  const TileFacts facts = IndexFacts(kernel)[kernel.body.ops[2].body().arguments[0]];
  EXPECT_EQ(std::tuple(facts.lowest, facts.highest, facts.divisibility), std::tuple(4, 96, 4));
}

/// Random index arithmetic and control flow on narrow integers, which wrap often.
class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (int i = 0; i < 2; ++i) {
      // A run-time number, of which only the divisibility and perhaps the sign are known.
      const int64_t divisor = int64_t{1} << below(6);
      const Value parameter = out_->add_argument(ir::Type::tile(Scalar::I8));
      arguments.push_back(below(256) & -divisor);
      ir::Attributes attrs{{Attr::DivisibleBy, divisor}};
      if (arguments.back() < 128 && below(4)) attrs.set(Attr::Lower, arguments.back() > 0 && below(2));
      scalars_.push_back(out_->make(Opcode::Assume, {parameter}, out_->type(parameter), attrs));
    }
    const Value row = out_->iota(Scalar::I8, 32);
    pool_ = {row, out_->binary(Opcode::AddI, row, scalars_[0])};
    for (int step = 0; step < 12; ++step) grow();
    out_->add(Opcode::Return, {});
  }

  ir::Function function;
  std::vector<uint64_t> arguments;

 private:
  int64_t below(size_t n) { return static_cast<int64_t>(random_() % n); }
  Value any(const std::vector<Value>& values) { return values[below(values.size())]; }

  Value partner_for(Value value) {
    const ir::Type type = out_->type(value);
    for (int tries = 0; tries < 2; ++tries)
      if (const Value other = any(pool_); out_->type(other) == type) return other;
    const int64_t number =
        below(2) ? (below(2) ? below(4) : below(256)) << below(5) : (1 << below(6)) - below(2);
    return out_->broadcast(
        below(3) ? out_->constant(type.scalar(), number) : out_->resize(any(scalars_), type.scalar(), true),
        type.shape);
  }

  Value compare(Value a, Value b, int64_t predicate, int64_t is_signed) {
    return out_->binary(Opcode::CmpI, a, b, {{Attr::Predicate, predicate}, {Attr::Signed, is_signed}});
  }

  Value arithmetic(Value a) {
    constexpr std::array kCodes{Opcode::AddI, Opcode::AddI, Opcode::SubI, Opcode::MulI, Opcode::DivI,
                                Opcode::RemI, Opcode::ShlI, Opcode::ShrI, Opcode::AndI, Opcode::OrI,
                                Opcode::XorI, Opcode::MinI, Opcode::MaxI, Opcode::NegI};
    const Opcode code = kCodes[below(kCodes.size())];
    if (code == Opcode::NegI) return out_->make(code, {a}, out_->type(a));
    ir::Attributes attrs;
    if (ir::info(code).accepts(Attr::Signed)) attrs.set(Attr::Signed, below(2));
    if (code == Opcode::DivI) attrs.set(Attr::Rounding, 1 + below(3));
    const Value b = partner_for(a);
    return below(4) ? out_->binary(code, a, b, attrs) : out_->binary(code, b, a, attrs);
  }

  /// Python's `%`, or now and then something that only looks like it.
  Value floored_remainder(Value x) {
    const Value y = partner_for(x), r = out_->binary(Opcode::RemI, x, y, {{Attr::Signed, below(8) > 0}});
    const Value zero = out_->constant(out_->type(x).scalar(), below(8) == 0);
    const auto is_negative = [&](Value value) {
      return compare(value, zero, below(8) ? static_cast<int64_t>(ir::Predicate::Less) : below(6),
                     below(8) > 0);
    };
    const Value signs_differ = out_->binary(Opcode::XorI, is_negative(r), is_negative(y));
    const Value is_wrong =
        out_->binary(Opcode::AndI, signs_differ, out_->compare(ir::Predicate::NotEqual, r, zero));
    const Value mended = out_->make(Opcode::AddI, {r, below(8) ? y : partner_for(x)}, out_->type(x));
    return out_->make(Opcode::Select, {is_wrong, mended, r}, out_->type(x));
  }

  Value rearranged(Value a) {
    ir::Type type = out_->type(a);
    const int64_t axis = below(type.rank()), choice = below(5),
                  columns = int64_t{1} << below(exponent_of(type.size()) + 1);
    if (choice == 0 && type.rank() == 2)
      return out_->make(Opcode::Permute, {a}, ir::Type::tile(type.element, {type.shape[1], type.shape[0]}),
                        {{Attr::Permutation, ir::Integers{1, 0}}});
    if (choice < 3 && type.size() < 64) {
      const bool repeats = (type.shape[axis] *= 2) == 2;
      return repeats ? out_->broadcast(a, type.shape)
                     : out_->make(Opcode::Cat, {a, partner_for(a)}, type, {{Attr::Axis, axis}});
    }
    if (choice != 3 || type.shape[axis] == 1) return out_->reshape(a, {type.size() / columns, columns});
    std::vector<Value> operands(1 + type.rank(), out_->constant(Scalar::I32, 0));
    operands[0] = a;
    operands[1 + axis] = out_->constant(Scalar::I32, below(2));
    type.shape[axis] /= 2;
    return out_->make(Opcode::Extract, operands, type);
  }

  ir::Block region(const std::function<void()>& fill) {
    ir::Block block;
    transform::Rewriter inner(function, block);
    const auto outer = std::tuple(std::exchange(out_, &inner), pool_, scalars_, depth_++);
    fill();
    std::tie(out_, pool_, scalars_, depth_) = outer;
    return block;
  }

  Value branch(Value a, Opcode first_terminator) {
    const auto arm = [&](Opcode terminator) {
      return region([&] {
        const Value value = arithmetic(a);
        out_->add(terminator, terminator == Opcode::Continue ? std::vector{value, a} : std::vector{value});
      });
    };
    return out_->add(Opcode::If, {compare(any(scalars_), any(scalars_), below(6), 1)}, {out_->type(a)}, {},
                     {arm(first_terminator), arm(Opcode::Yield)})[0];
  }

  Value loop(Value a) {
    const ir::Type type = out_->type(a);
    const ir::Block body = region([&] {
      scalars_.push_back(out_->add_argument(ir::Type::tile(Scalar::I8)));
      const Value x = out_->add_argument(type), y = out_->add_argument(type);
      pool_ = {a, x, y, below(4) ? x : branch(x, Opcode::Continue)};
      grow();
      out_->add(Opcode::Continue, {arithmetic(x), below(2) ? x : partner_for(y)});
    });
    const Value lower = any(scalars_), step = out_->constant(Scalar::I8, 24 + below(40));
    return out_->add(Opcode::For, {lower, any(scalars_), step, a, partner_for(a)}, {type, type},
                     {{Attr::UnsignedCompare, below(2)}}, {body})[below(2)];
  }

  Value derived_from(Value a) {
    switch (below(depth_ < 2 ? 14 : 12)) {
      case 0: return compare(a, partner_for(a), below(6), below(2));
      case 1:
        return out_->resize(a, std::array{Scalar::I1, Scalar::I8, Scalar::I16, Scalar::I64}[below(4)],
                            below(2));
      case 2: return out_->select(compare(a, partner_for(a), below(6), below(2)), a, arithmetic(a));
      case 3: return floored_remainder(a);
      case 4:
      case 5: return rearranged(a);
      case 12: return branch(a, Opcode::Yield);
      case 13: return loop(a);
      default: return arithmetic(a);
    }
  }

  void grow() {
    const Value value = derived_from(any(pool_));
    pool_.push_back(value);
  }

  transform::Rewriter top_{function, function.body};
  transform::Rewriter* out_ = &top_;
  std::vector<Value> pool_, scalars_;
  int depth_ = 0;
  std::mt19937 random_;
};

/// Runs such a program, and shows every value that it computes to `observe`.
class Evaluator {
 public:
  Evaluator(const RandomIndices& program, std::function<void(Value, const check::Tile&)> observe)
      : function_(program.function), tiles_(function_), observe_(std::move(observe)) {
    for (size_t i = 0; i < program.arguments.size(); ++i)
      set(function_.body.arguments[i], {{program.arguments[i]}});
    run(function_.body);
  }

 private:
  void set(Value value, check::Tile tile) { observe_(value, tiles_[value] = std::move(tile)); }

  void bind(std::span<const Value> to, std::span<const Value> from) {
    std::vector<check::Tile> passed;
    for (const Value value : from) passed.push_back(tiles_[value]);
    for (size_t i = 0; i < to.size(); ++i) set(to[i], passed[i]);
  }

  /// Returns the terminator that left the block.
  const ir::Op& run(const ir::Block& block) {
    for (const ir::Op& op : std::span(block.ops).first(block.ops.size() - 1)) {
      if (op.code == Opcode::If) {
        const ir::Op& end = run(op.regions[tiles_[op.operands[0]].at(0) ? 0 : 1]);
        if (end.code != Opcode::Yield) return end;
        bind(op.results, end.operands);
      } else {
        op.code == Opcode::For ? run_loop(op) : compute(op);
      }
    }
    return block.ops.back();
  }

  void run_loop(const ir::Op& op) {
    const auto bound = [&](size_t i) {
      const uint64_t bits = tiles_[op.operands[i]].at(0);
      return op.attrs.flag(Attr::UnsignedCompare) ? static_cast<int64_t>(bits) : sign_extend(bits, 8);
    };
    bind(op.carried(), op.list());
    for (int64_t counter = bound(0); counter < bound(1); counter += bound(2)) {
      set(op.body().arguments[0], {{static_cast<uint8_t>(counter)}});
      bind(op.carried(), run(op.body()).operands);
    }
    bind(op.results, op.carried());
  }

  void compute(const ir::Op& op) {
    std::vector<const check::Tile*> inputs;
    std::vector<std::span<const uint64_t>> bits;
    for (const Value operand : op.operands) bits.emplace_back(inputs.emplace_back(&tiles_[operand])->bits);
    check::Tile tile{std::vector<uint64_t>(function_.type(op.result()).size())};
    for (size_t i = 0; inputs.empty() && i < tile.size(); ++i)
      tile.bits[i] = op.code == Opcode::Iota ? i : op.attrs.integers(Attr::Values)[0];
    if (op.is_elementwise())
      ir::Arithmetic(function_, op).apply(bits, tile.bits);
    else if (!inputs.empty())
      check::rearrange(function_, op, inputs, tile);
    set(op.result(), std::move(tile));
  }

  const ir::Function& function_;
  ir::ValueMap<check::Tile> tiles_;
  std::function<void(Value, const check::Tile&)> observe_;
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

bool hold(const TileFacts& facts, const check::Tile& tile, const ir::Type& type) {
  for (size_t axis = 0; axis < type.rank(); ++axis)
    if (!hold_along(facts.axes[axis], tile, type, axis)) return false;
  return std::ranges::all_of(tile.bits, [&](uint64_t bits) {
    const int64_t number = sign_extend(bits, ir::bit_width(type.scalar()));
    return number >= facts.lowest && number <= facts.highest && number % facts.divisibility == 0;
  });
}

TEST(IndexFacts, HoldForRandomPrograms) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    const RandomIndices program(seed);
    ir::verify(program.function);
    const IndexFacts facts(program.function);
    Value wrong;
    const Evaluator evaluator(program, [&](Value value, const check::Tile& tile) {
      if (!wrong && !hold(facts[value], tile, program.function.type(value))) wrong = value;
    });
    ASSERT_FALSE(wrong) << "seed " << seed << ", value " << wrong.id << " of\n"
                        << ir::print(program.function);
  }
}

}  // namespace
}  // namespace anytile::analysis
