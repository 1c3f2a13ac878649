#include "fuzz/random_kernel.h"

#include "fuzz/pipeline_steps.h"

namespace anytile::fuzz {
namespace {

/// Adds the steps that aim at the passes that rewrite addresses, and chooses among all steps.
class Generator : public PipelineSteps {
 public:
  using PipelineSteps::PipelineSteps;

  RandomKernel run(const std::vector<uint64_t>& steps) {
    for (const uint64_t seed : steps) {
      random_.seed(seed);
      const Value value = focus_ == Focus::Pipelines   ? pipeline_step()
                          : focus_ == Focus::Addresses ? address_step()
                                                       : step();
      pool_.push_back(value);
      if (one_in(2) || seed == steps.back()) store(pool_.back());
    }
    top_.add(Opcode::Return, {});
    return std::move(kernel_);
  }

 private:
  /// Copies between arrays with a short last axis, which is mostly dense with the first.
  Value short_rows() {
    const Scalar scalar = pick(std::array{Scalar::I8, Scalar::I8, Scalar::F16, Scalar::F32});
    const Shape tile{2 << below(7), 2 << below(2)};
    const auto view = [&] {
      Shape extents = ragged(tile, {kernel_.grid[0], 1});
      if (!one_in(8)) extents[1] = tile[1];
      return partition(add_array({scalar, extents, {tile[1] + one_in(8), 1}, one_in(8)}), tile);
    };
    const Value value = load(view(), counters_[0], integer(0));
    out_->make(Opcode::StoreView, {value, view(), {}, counters_[0], integer(0)}, Type::token());
    return value;
  }

  /// Sums an integer tile that advances by a fixed step, and may wrap, in a loop with any bounds.
  Value inductions(Value value) {
    const Value start = cast(value, pick(std::array{Scalar::I8, Scalar::I32, Scalar::I64}));
    const Value step =
        one_in(2) ? like(type(start)) : cast(integer(below(1000) << below(22)), type(start).scalar());
    const auto bound = [&](int64_t least) {
      return out_->binary(Opcode::AddI, index_below(3), integer(least));
    };
    const std::vector<Value> results = for_loop({bound(below(5) - 3), bound(below(8)), bound(1)}, [&](Value) {
      const Value moving = advancing(start, one_in(3) ? Opcode::SubI : Opcode::AddI, step);
      carry(start, [&](Value total) { return out_->binary(Opcode::AddI, total, moving); });
    });
    return out_->binary(Opcode::XorI, results[0], results[1]);
  }

  Value address_step() {
    const Shape tile{2 << below(5), 2 << below(5)};
    switch (below(pool_.empty() ? 3 : 6)) {
      case 0: return short_rows();
      case 1: return random_load(pick(kScalars), tile);
      case 2: {
        const int64_t axis = below(2), steps = 1 + below(4);
        return counted_loop(zeros(Scalar::I32, tile), trips_up_to(steps), [&](Value k, Value total) {
          return out_->binary(Opcode::AddI, total, streamed_tile(Scalar::I32, tile, axis, k, steps));
        });
      }
      case 3: return inductions(pick(pool_));
      default: return step();
    }
  }
};

}  // namespace

RandomKernel random_kernel(const std::vector<uint64_t>& steps, int64_t blocks, Focus focus,
                           bool may_take_lists) {
  return Generator(blocks, focus, may_take_lists).run(steps);
}

}  // namespace anytile::fuzz
