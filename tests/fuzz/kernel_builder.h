// Random choices, regions and loops: what every step of a random kernel is built with.
#pragma once

#include <random>

#include "fuzz/random_kernel.h"
#include "support/support.h"
#include "transform/rewriter.h"

namespace anytile::fuzz {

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

class KernelBuilder {
 public:
  KernelBuilder(int64_t blocks, Focus focus, bool may_take_lists)
      : focus_(focus),
        may_take_lists_(may_take_lists),
        kernel_{{"fuzz", {}, {}, {}}, {}, {blocks, 1, 1}},
        top_(kernel_.function, kernel_.function.body) {
    counters_.push_back(top_.add(Opcode::BlockId, {}, std::vector(3, Type::tile(Scalar::I32)))[0]);
  }

 protected:
  /// A `for` loop whose body is being built.
  struct Loop {
    Rewriter* outside;
    Value counter = {};
    std::vector<Value> initial = {}, next = {};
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

  Value index_below(int64_t count) { return out_->binary(Opcode::RemI, pick(counters_), integer(count)); }

  Value wide(Value value) { return out_->resize(value, Scalar::I64, true); }

  /// `length` consecutive positions, from `index * step` on.
  Value positions(Value index, int64_t step, int64_t length) {
    return out_->binary(Opcode::AddI, out_->binary(Opcode::MulI, index, integer(step)),
                        out_->iota(Scalar::I32, length));
  }

  Value as_matrix(Value value) {
    return type(value).rank() == 2 ? value : out_->reshape(value, random_shape(type(value).size(), 2));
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

  Value condition() { return out_->compare(ir::Predicate::Less, index_below(3), integer(1 + below(2))); }

  /// Returns the loop's results, in the order of the body's calls to `carry`.
  std::vector<Value> for_loop(std::array<Value, 3> bounds, const std::function<void(Value counter)>& body) {
    Loop loop{out_};
    Loop* const outer = std::exchange(loop_, &loop);
    const ir::Block block = region([&] {
      body(loop.counter = counters_.emplace_back(out_->add_argument(type(bounds[0]))));
      out_->add(Opcode::Continue, loop.next);
    });
    loop_ = outer;
    std::vector<Type> types;
    for (const Value value : loop.initial) types.push_back(type(value));
    loop.initial.insert(loop.initial.begin(), bounds.begin(), bounds.end());
    return out_->add(Opcode::For, loop.initial, types, {}, {block});
  }

  /// Makes the innermost loop carry one more value, and returns it as it is at the start of an iteration.
  Value carry(Value initial, const std::function<Value(Value carried)>& next) {
    const size_t slot = loop_->next.size();
    const Value carried = out_->add_argument(type(initial));
    loop_->initial.push_back(initial);
    loop_->next.emplace_back();
    const Value value = next(carried);
    loop_->next[slot] = value;
    return carried;
  }

  /// Builds ahead of the innermost loop.
  template <typename Build>
  auto before_loop(const Build& build) {
    Rewriter* const inside = std::exchange(out_, loop_->outside);
    auto result = build();
    out_ = inside;
    return result;
  }

  Value advancing(Value initial, Opcode code, Value step) {
    return carry(initial, [&](Value carried) { return out_->binary(code, carried, step); });
  }

  Value counted_loop(Value initial, Value trips,
                     const std::function<Value(Value counter, Value carried)>& body) {
    return for_loop({integer(0), trips, integer(1)}, [&](Value counter) {
      carry(initial, [&](Value carried) { return body(counter, carried); });
    })[0];
  }

  /// With this many blocks, a persistent CTA takes several. Tiles stay small, for the interpreter's sake.
  bool is_crowded() const { return kernel_.grid[0] > 8; }

  /// The same for all blocks, or not. It may be zero.
  Value trips_up_to(int64_t most) {
    return one_in(3) ? index_below(most + 1) : integer(one_in(8) ? 0 : most);
  }

  Value zeros(Scalar scalar, const Shape& shape) { return out_->broadcast(out_->constant(scalar, 0), shape); }

  Focus focus_;
  bool may_take_lists_;
  RandomKernel kernel_;
  Rewriter top_;
  Rewriter* out_ = &top_;
  Loop* loop_ = nullptr;  ///< The innermost.
  std::mt19937_64 random_;
  std::vector<Value> pool_;      ///< The tiles in scope.
  std::vector<Value> counters_;  ///< The block's number, and the counters of the loops around.
  int depth_ = 0;
};

}  // namespace anytile::fuzz
