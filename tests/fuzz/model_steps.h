// Steps shaped like the kernels of models: quantised operands, fused epilogues, hints, and passes over rows.
#pragma once

#include "fuzz/pipeline_steps.h"

namespace anytile::fuzz {

class ModelSteps : public PipelineSteps {
 public:
  using PipelineSteps::PipelineSteps;

 protected:
  Value model_step() {
    if (one_in(6)) hint("occupancy", 1 + below(3));
    switch (below(is_crowded() ? 5 : 7)) {
      case 0: return quantised_matmul();
      case 1: return row_passes();
      case 2:
        return bit_fields({16 << below(3), 32 << below(3)}, pick(std::array{Scalar::F16, Scalar::BF16}),
                          integer(0), 1);
      case 3:
      case 4: {
        const Value total = pipelined_mma();
        return with_residual(total, counters_[0], kernel_.grid[0]);
      }
      case 5: return scaled_products();
      default: return persistent_matmul();
    }
  }

 private:
  void hint(std::string name, int64_t value) {
    kernel_.function.attrs.set(Attr::Hints, ir::Hints{{"default", std::move(name), value}});
  }

  /// Tile `index` of a new array of `count` tiles, in f32.
  Value row_of_tiles(const Shape& tile, Value index, int64_t count) {
    const Scalar scalar = pick(std::array{Scalar::F16, Scalar::BF16, Scalar::F32});
    return cast(load(partition(add_array(scalar, ragged(tile, {count, 1}), true), tile), index, integer(0)),
                Scalar::F32);
  }

  Value with_residual(Value total, Value index, int64_t count) {
    total = cast(total, Scalar::F32);
    const Shape shape = type(total).shape;
    for (int64_t n = below(3); n >= 0; --n)
      total = out_->binary(Opcode::AddF, total,
                           row_of_tiles(one_in(3) ? Shape{1, shape[1]} : shape, index, count));
    return total;
  }

  /// Small integers that are cut out of wider ones, as floats.
  Value bit_fields(const Shape& tile, Scalar to, Value k, int64_t steps) {
    const Scalar word = pick(std::array{Scalar::I8, Scalar::I8, Scalar::I16, Scalar::I32});
    const int64_t bits = ir::bit_width(word), parts = 2 << below(word == Scalar::I8 ? 2 : 3),
                  width = bits / parts;
    const Shape packed{tile[0], tile[1] / parts, 1};
    const Array array = add_array(word, ragged({packed[0], packed[1]}, {1, steps}));
    const Value words = out_->reshape(load(partition(array, {packed[0], packed[1]}), integer(0), k), packed);
    const auto shifted = [&](Value amount) {
      return out_->binary(Opcode::ShrI, words, amount, sign(one_in(2)));
    };
    Value fields =
        parts == 2 && one_in(2)
            ? out_->make(Opcode::Cat, {words, shifted(out_->constant(word, width))},
                         Type::tile(word, {packed[0], packed[1], 2}), {{Attr::Axis, 2}})
            : shifted(out_->along(
                  out_->binary(Opcode::MulI, out_->iota(word, parts), out_->constant(word, width)), 2, 3));
    if (word != Scalar::I8 || !one_in(4))
      fields = out_->binary(Opcode::AndI, fields,
                            out_->constant(word, (1 << std::min<int64_t>(width, 1 + below(6))) - 1));
    if (one_in(3)) fields = out_->binary(Opcode::SubI, fields, out_->constant(word, below(9)));
    const bool is_signed = word != Scalar::I8 || one_in(2);
    const Value floats = out_->convert(Opcode::IToF, out_->reshape(fields, tile), to, sign(is_signed));
    const auto bias =
        static_cast<int64_t>(ir::encode_float(to, static_cast<double>(below(17)) / (one_in(4) ? 2 : 1)));
    return one_in(2)
               ? floats
               : out_->binary(one_in(2) ? Opcode::SubF : Opcode::AddF, floats, out_->constant(to, bias));
  }

  Value quantised_matmul() {
    const Scalar operand = pick(std::array{Scalar::F16, Scalar::BF16});
    const int64_t rows = 16 << below(3), columns = 32 << below(is_crowded() ? 1 : 3),
                  depth = 32 << below(is_crowded() ? 1 : 3), steps = 1 + below(5);
    return counted_loop(zeros(Scalar::F32, {rows, columns}), trips_up_to(steps), [&](Value k, Value total) {
      Value weights = bit_fields({columns, depth}, operand, k, steps);
      if (one_in(2))
        weights = out_->binary(Opcode::MulF, weights, streamed_tile(operand, {columns, 1}, 1, k, steps));
      weights = out_->make(Opcode::Permute, {weights}, Type::tile(operand, {depth, columns}),
                           {{Attr::Permutation, ir::Integers{1, 0}}});
      return multiplied(streamed(operand, {rows, depth}, 1, k, steps), weights, total);
    });
  }

  /// Each FP8 product has a scale for each row, for each column, or for all.
  Value scaled_products() {
    const int64_t rows = 64 << below(3), columns = rows == 256 ? 128 : 64 << below(3), depth = 32 << below(3),
                  steps = 1 + below(6);
    const Scalar operand = pick(std::array{Scalar::F8E4M3FN, Scalar::F8E5M2});
    const Value start = zeros(Scalar::F32, {rows, columns});
    return counted_loop(start, trips_up_to(steps), [&](Value k, Value total) {
      const Value a = streamed(operand, {rows, depth}, 1, k, steps);
      Value product = multiplied(a, streamed(operand, {depth, columns}, 0, k, steps), start);
      for (int64_t n = below(3); n > 0; --n) {
        const Shape scales = pick(std::array{Shape{rows, 1}, Shape{1, columns}, Shape{1, 1}});
        product =
            out_->binary(Opcode::MulF, product, streamed_tile(Scalar::F32, scales, scales[1] == 1, k, steps));
      }
      return out_->binary(Opcode::AddF, total, product);
    });
  }

  /// The kernel's own loop over tiles, which two CTAs may share.
  Value persistent_matmul() {
    if (!one_in(4)) hint("num_cta_in_cga", 2);
    const Shape tile = pick(std::array{Shape{256, 128}, Shape{128, 256}, Shape{256, 256}, Shape{128, 128}});
    const int64_t count = 1 + below(kernel_.grid[0] * 2);
    const Value blocks = out_->add(Opcode::GridSize, {}, std::vector(3, Type::tile(Scalar::I32)))[0];
    for_loop({counters_[0], integer(count), blocks}, [&](Value index) {
      Value total = matmul(Scalar::F16, Scalar::F32, {tile[0], tile[1], 16 << below(2)}, 2 + below(2));
      if (one_in(2)) total = with_residual(total, index, count);
      if (one_in(4))
        total = out_->binary(Opcode::AddF, total,
                             exchanged(add_array(Scalar::F32, ragged(tile, {count, 1}), true), tile, index));
      store(one_in(2) ? total : cast(total, Scalar::BF16), index, count);
    });
    return loaded_integers({4});
  }

  /// Two loops over the same row, as a norm has, with a number that each trip loads.
  Value row_passes() {
    const Shape tile{1 << below(2), 32 << below(is_crowded() ? 3 : 7)};
    const int64_t steps = 1 + below(10);
    const Value rows = partition(add_array(Scalar::F32, ragged(tile, {kernel_.grid[0], steps}), true), tile);
    const Value trips = trips_up_to(steps);
    const Value sums = counted_loop(zeros(Scalar::F32, tile), trips, [&](Value k, Value total) {
      const Value part = load(rows, counters_[0], k);
      return out_->binary(
          Opcode::AddF, total,
          one_in(2) ? part
                    : out_->binary(Opcode::MulF, part, streamed_tile(Scalar::F32, {1, 1}, 1, k, steps)));
    });
    const Value largest = out_->along(out_->reduce(Opcode::MaxF, sums, 1, 0xff800000), 0, 2);
    const Value results = partition(add_array(Scalar::F32, ragged(tile, {kernel_.grid[0], steps})), tile);
    for_loop({integer(0), trips, integer(1)}, [&](Value k) {
      out_->make(
          Opcode::StoreView,
          {out_->binary(Opcode::SubF, load(rows, counters_[0], k), largest), results, {}, counters_[0], k},
          Type::token());
    });
    return largest;
  }
};

}  // namespace anytile::fuzz
