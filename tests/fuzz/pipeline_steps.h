// Steps that aim at the pipelines of a GPU: loops of MMAs, persistent loops and very long rows.
#pragma once

#include "fuzz/language_steps.h"

namespace anytile::fuzz {

class PipelineSteps : public LanguageSteps {
 public:
  using LanguageSteps::LanguageSteps;

 protected:
  Value multiplied(Value a, Value b, Value sum) {
    if (type(sum).element.is_float()) return out_->make(Opcode::MmaF, {a, b, sum}, type(sum));
    return out_->make(Opcode::MmaI, {a, b, sum}, type(sum),
                      {{Attr::Signed, below(2)}, {Attr::SignedRhs, below(2)}});
  }

  Value pipelined_mma() {
    const Scalar operand = pick(std::array{Scalar::F16, Scalar::BF16, Scalar::TF32, Scalar::F32, Scalar::I8,
                                           Scalar::F8E4M3FN, Scalar::F8E5M2});
    const Scalar sum = operand == Scalar::I8                 ? Scalar::I32
                       : operand == Scalar::F16 && one_in(3) ? Scalar::F16
                                                             : Scalar::F32;
    const int64_t rows = 16 << below(is_crowded() ? 4 : 5),
                  columns = 16 << below(is_crowded() || rows == 256 ? 3 : 5),
                  depth = 16 << below(is_crowded() ? 2 : 4),
                  steps = 1 + below(is_crowded() || sum == Scalar::F16 ? 3 : 10);
    if (one_in(6) && sum == Scalar::F32 && operand != Scalar::TF32)
      return unrolled_matmul(operand, {rows, columns, depth}, 1 + steps / 4, 2 + below(is_crowded() ? 2 : 7));
    return matmul(operand, sum, {rows, columns, depth}, steps);
  }

  /// Each iteration loads `copies` tiles from the same two arrays, and may multiply them in halves.
  Value unrolled_matmul(Scalar operand, const Shape& tile, int64_t steps, int64_t copies) {
    const Shape a{tile[0], tile[2]}, b{tile[2], tile[1]};
    const Array left = add_array(operand, ragged(a, {1, steps * copies}), true),
                right = add_array(operand, ragged(b, {steps * copies, 1}), true);
    const int64_t parts = tile[2] >= 32 && one_in(4) ? 2 : 1;
    const auto part_of = [&](Value whole, size_t axis, int64_t which) {
      if (parts == 1) return whole;
      Shape shape = type(whole).shape;
      shape[axis] /= parts;
      return out_->make(Opcode::Extract,
                        {whole, integer(axis == 0 ? which : 0), integer(axis == 1 ? which : 0)},
                        Type::tile(operand, shape));
    };
    return counted_loop(
        zeros(Scalar::F32, {tile[0], tile[1]}), trips_up_to(steps), [&](Value k, Value total) {
          for (int64_t copy = 0; copy < copies; ++copy) {
            const Value index =
                out_->binary(Opcode::AddI, out_->binary(Opcode::MulI, k, integer(copies)), integer(copy));
            const Value x = load(partition(left, a), integer(0), index);
            const Value y = load(partition(right, b), index, integer(0));
            for (int64_t part = 0; part < parts; ++part) {
              const Value x_part = part_of(x, 1, part);
              total = multiplied(x_part, part_of(y, 0, part), total);
            }
          }
          return total;
        });
  }

  /// Loads a tile, and then overwrites it.
  Value exchanged(const Array& array, const Shape& tile, Value index) {
    const Value view = partition(array, tile), zero = integer(0);
    const Type type = Type::tile(out_->type(view).scalar(), tile);
    const std::vector<Value> old =
        out_->add(Opcode::LoadView, {view, {}, index, zero}, {type, Type::token()});
    out_->make(Opcode::StoreView, {zeros(type.scalar(), tile), view, old[1], index, zero}, Type::token());
    return old[0];
  }

  /// `tile` is M, N and K.
  Value matmul(Scalar operand, Scalar sum, const Shape& tile, int64_t steps) {
    return counted_loop(zeros(sum, {tile[0], tile[1]}), trips_up_to(steps), [&](Value k, Value total) {
      const Value a = streamed(operand, {tile[0], tile[2]}, 1, k, steps);
      return multiplied(a, streamed(operand, {tile[2], tile[1]}, 0, k, steps), total);
    });
  }

  /// What kernels do to an accumulator before they store it.
  Value epilogue(Value total) {
    const Type tile = type(total);
    const Opcode add = tile.element.is_float() ? Opcode::AddF : Opcode::AddI;
    const int64_t axis = below(2);
    Shape half = tile.shape, bias = tile.shape;
    half[axis] /= 2;
    bias[axis] = 1;
    const auto extract = [&](int64_t which) {
      return out_->make(Opcode::Extract,
                        {total, integer(axis == 0 ? which : 0), integer(axis == 1 ? which : 0)},
                        Type::tile(tile.element, half));
    };
    switch (below(10)) {
      case 0: return out_->binary(add, total, cast(loaded_integers(bias), tile.scalar()));
      case 1: store(extract(0)); return extract(1);
      case 2: return out_->make(Opcode::Cat, {extract(1), extract(0)}, tile, {{Attr::Axis, axis}});
      case 3: pool_.push_back(total); return tile.size() <= kLargestTile ? sliced(total) : total;
      case 4:
        return out_->binary(
            add, total, cast(out_->along(out_->iota(Scalar::I32, tile.shape[axis]), axis, 2), tile.scalar()));
      case 5: {
        const Value view =
            partition(add_array(tile.scalar(), ragged(tile.shape, {kernel_.grid[0], 1}), true), tile.shape);
        const Value zero = integer(0);
        const std::vector<Value> old =
            out_->add(Opcode::LoadView, {view, {}, counters_[0], zero}, {tile, Type::token()});
        out_->make(Opcode::StoreView, {out_->binary(add, total, old[0]), view, old[1], counters_[0], zero},
                   Type::token());
        return total;
      }
      default: return total;
    }
  }

  /// An accumulator that no block's registers hold.
  Value oversized_matmul() {
    Shape tile =
        pick(std::array{Shape{256, 256}, Shape{256, 256}, Shape{128, 512}, Shape{512, 128}, Shape{512, 256}});
    tile.push_back(16 << below(3));
    return matmul(pick(std::array{Scalar::F16, Scalar::BF16}), Scalar::F32, tile, 1 + below(3));
  }

  /// Three to six MMAs in a loop, with one or two accumulators, as in latent attention and attention's
  /// gradient.
  Value many_mmas() {
    const Scalar operand = pick(std::array{Scalar::F16, Scalar::BF16, Scalar::TF32});
    const int64_t rows = 64 << below(2), keys = 16 << below(is_crowded() ? 1 : 3),
                  features = 16 << below(is_crowded() ? 1 : 3), steps = 1 + below(is_crowded() ? 3 : 6);
    std::vector<Value> queries(2 + below(2));
    for (Value& query : queries) query = streamed(operand, {rows, features}, 1, integer(0), 1);
    const Value start = zeros(Scalar::F32, {rows, features}),
                transposed_start = zeros(Scalar::F32, {keys, features});
    std::vector<Value> totals = for_loop({integer(0), trips_up_to(steps), integer(1)}, [&](Value j) {
      Value scores = zeros(Scalar::F32, {rows, keys});
      for (const Value query : queries)
        scores = multiplied(query, streamed(operand, {features, keys}, 1, j, steps), scores);
      const Value weights = small(scores, operand);
      for (int64_t n = below(2); n >= 0; --n)
        carry(start, [&](Value total) {
          return multiplied(weights, streamed(operand, {keys, features}, 0, j, steps), total);
        });
      if (one_in(3))
        carry(transposed_start, [&](Value total) {
          const Value flipped = out_->make(Opcode::Permute, {weights}, Type::tile(operand, {keys, rows}),
                                           {{Attr::Permutation, ir::Integers{1, 0}}});
          return multiplied(flipped, queries[0], total);
        });
    });
    std::erase_if(totals, [&](Value total) { return !type(total).element.is_float(); });  // Advancing offsets
    for (const Value total : std::span(totals).subspan(1)) store(total);
    return totals[0];
  }

  /// Each block takes every so many tiles. Some loads feed no MMA, and there may be no MMA at all.
  Value persistent_loop() {
    const bool has_mma = one_in(3);
    const Shape tile = has_mma ? Shape{64 << below(2), 16 << below(3)}
                               : Shape{1 << below(4), 64 << below(is_crowded() ? 2 : 6)};
    const int64_t count = 1 + below(kernel_.grid[0] * (is_crowded() ? 2 : 5));
    const Value blocks = out_->add(Opcode::GridSize, {}, std::vector(3, Type::tile(Scalar::I32)))[0];
    const Value start = zeros(Scalar::F32, tile);
    return for_loop({counters_[0], integer(count), blocks}, [&](Value index) {
      const auto next_tile = [&] {
        const Scalar scalar = pick(std::array{Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::I8});
        const Array array = add_array(scalar, ragged(tile, {count, 1}), true);
        const Value loaded = one_in(4)   ? gather(pointers(array, {positions(index, tile[0], tile[0]),
                                                                   out_->iota(Scalar::I32, tile[1])}))
                             : one_in(4) ? exchanged(array, tile, index)
                                         : load(partition(array, tile), index, integer(0));
        return scalar == Scalar::I8 ? out_->convert(Opcode::IToF, loaded, Scalar::F32, sign(true))
                                    : cast(loaded, Scalar::F32);
      };
      Value value =
          has_mma ? matmul(Scalar::F16, Scalar::F32, {tile[0], tile[1], 32}, 1 + below(4)) : next_tile();
      if (has_mma || one_in(2)) value = out_->binary(Opcode::AddF, value, next_tile());
      if (one_in(2))
        value = out_->binary(Opcode::SubF, value,
                             out_->along(out_->reduce(Opcode::MaxF, value, 1, 0xff800000), 0, 2));
      store(value, index, count);
      carry(start, [&](Value total) { return one_in(2) ? out_->binary(Opcode::AddF, total, value) : total; });
    })[0];
  }

  /// Shaped like attention: the first MMA's result, worked on, is an operand of the second.
  Value chained_mmas() {
    const Scalar operand =
        pick(std::array{Scalar::F16, Scalar::BF16, Scalar::BF16, Scalar::TF32, Scalar::F8E4M3FN});
    const int64_t rows = 64 << below(is_crowded() ? 2 : 3), keys = 16 << below(is_crowded() ? 1 : 3),
                  features = 16 << below(is_crowded() ? 1 : 3), steps = 1 + below(is_crowded() ? 3 : 10);
    const Value queries = streamed(operand, {rows, features}, 1, integer(0), 1);
    return counted_loop(zeros(Scalar::F32, {rows, features}), trips_up_to(steps), [&](Value j, Value total) {
      Value scores = multiplied(queries, streamed(operand, {features, keys}, 1, j, steps),
                                zeros(Scalar::F32, {rows, keys}));
      if (one_in(2)) {
        const auto yields = [&](Opcode code) {
          return region([&] { out_->add(Opcode::Yield, {out_->make(code, {scores}, type(scores))}); });
        };
        scores = out_->add(Opcode::If, {condition()}, {type(scores)}, {},
                           {yields(Opcode::NegF), yields(Opcode::AbsF)})[0];
      }
      const Value largest = out_->along(out_->reduce(Opcode::MaxF, scores, 1, 0xff800000), 0, 2);
      const Value weights = small(out_->binary(Opcode::SubF, scores, largest), operand);
      if (one_in(2)) total = out_->binary(Opcode::AddF, total, largest);
      return multiplied(weights, streamed(operand, {keys, features}, 0, j, steps), total);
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

  Value pipeline_step() {
    switch (below(12)) {
      case 0: return is_crowded() ? persistent_loop() : long_rows();
      case 1: return epilogue(is_crowded() ? pipelined_mma() : oversized_matmul());
      case 2:
      case 3: return persistent_loop();
      case 4:
      case 5: return many_mmas();
      case 6:
      case 7: return chained_mmas();
      default: return epilogue(pipelined_mma());
    }
  }
};

}  // namespace anytile::fuzz
