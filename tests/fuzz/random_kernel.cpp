#include "fuzz/random_kernel.h"

#include "fuzz/model_steps.h"

namespace anytile::fuzz {
namespace {

/// Adds the steps that aim at the passes that rewrite addresses, and chooses among all steps.
class Generator : public ModelSteps {
 public:
  using ModelSteps::ModelSteps;

  RandomKernel run(const std::vector<uint64_t>& steps) {
    for (const uint64_t seed : steps) {
      random_.seed(seed);
      const Value value = focus_ == Focus::Models      ? model_step()
                          : focus_ == Focus::Pipelines ? pipeline_step()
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

  /// The pointers and mask of a box of a new array, which holds a batch of matrices. Each part has several
  /// spellings, and not all of them are the same as a view.
  std::pair<Value, Value> box(Scalar scalar, const Shape& tile) {
    const int64_t batch = 1 + below(3);
    const Shape extents = ragged(tile, {3, 3});
    const RandomArray spec = random_layout(scalar, {batch * extents[0], extents[1]}, false);
    const Array array = add_array(spec);
    const Scalar width = one_in(3) ? Scalar::I32 : Scalar::I64;
    const auto either_way = [&](Opcode code, Value a, Value b) {
      return one_in(2) ? out_->binary(code, a, b) : out_->binary(code, b, a);
    };
    const auto compare = [&](int64_t predicate, bool is_signed, Value a, Value b) {
      if (one_in(2)) std::tie(a, b) = std::pair(wide(a), wide(b));
      return out_->binary(Opcode::CmpI, a, b, {{Attr::Predicate, predicate}, {Attr::Signed, is_signed}});
    };
    Value addresses = array.pointer, offsets = out_->constant(width, 0), mask = out_->constant(Scalar::I1, 1);
    const auto add = [&](Value at, Value stride, Value extent, bool is_natural, bool is_inside) {
      if (!is_inside || one_in(2))
        mask = either_way(
            Opcode::AndI, mask,
            compare(static_cast<int64_t>(ir::Predicate::Less), is_natural && one_in(2), at, extent));
      const Value term =
          either_way(Opcode::MulI, out_->resize(at, width, true), out_->resize(stride, width, true));
      if (one_in(3))
        addresses = out_->binary(Opcode::Offset, addresses, term);
      else
        offsets = either_way(Opcode::AddI, offsets, term);
    };
    if (one_in(2))
      add(index_below(batch + 1), integer(spec.strides[0] * extents[0]), integer(batch), true, false);
    for (const size_t axis : {0, 1}) {
      const bool is_plain = one_in(2);
      const int64_t shift = is_plain ? 0 : below(3) - 1, count = 2 + below(3);
      const Value index = out_->binary(Opcode::AddI, index_below(count), integer(shift));
      const Value row =
          positions(index, is_plain || one_in(2) ? tile[axis] : 1 + below(tile[axis]), tile[axis]);
      const Value at = out_->along(row, axis, 2);
      add(at, one_in(2) ? integer(spec.strides[axis]) : array.strides[axis], integer(extents[axis]),
          shift >= 0, is_plain && count == 2);
      if (one_in(3)) {
        const Value limit = out_->binary(Opcode::AddI, index_below(3), integer(below(3 * tile[axis]) - 3));
        mask = either_way(
            Opcode::AndI, mask,
            one_in(2) ? compare(below(6), below(2), at, limit) : compare(below(6), below(2), limit, at));
      }
    }
    if (one_in(4)) mask = either_way(Opcode::AndI, mask, condition());
    return {out_->binary(Opcode::Offset, addresses, offsets), out_->broadcast(mask, tile)};
  }

  Value address_step() {
    const Shape tile{2 << below(5), 2 << below(5)};
    if (one_in(3)) {
      const Scalar scalar = pick(kScalars);
      return gather(box(scalar, tile), scalar == Scalar::F32 && one_in(2) ? 0xff800000 : one_in(8));
    }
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
