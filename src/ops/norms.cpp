// Layer norm, and RMS norm, which is the same without the mean.
#include "ops/reductions.h"
#include "ops/rows.h"

namespace anytile::ops {
namespace {

enum class Centring : uint8_t {
  None,
  Mean,
  CorrectedMean,  ///< The mean's rounding error is measured, and subtracted too.
};

/// The mean needs no correction if a row of equal numbers sums exactly, as it does when f32 has enough bits
/// to spare.
Centring centring_for(const Tensor& x, bool centres) {
  if (!centres) return Centring::None;
  const int spare_bits = x.type == DType::BFloat16 ? 16 : x.type == DType::Float16 ? 13 : 0;
  return x.extent(-1) <= int64_t{1} << spare_bits ? Centring::Mean : Centring::CorrectedMean;
}

/// The mean and variance of a tile block's rows. The normalised rows are `centred(piece) * factor()`.
template <typename T>
class Moments {
 public:
  using Matrix = Tile<T, 2>;

  Moments(const Rows<T>& rows, const ArrayAs<T, 3>& x, const Scalar<T>& epsilon, Centring centring)
      : rows_(rows),
        given_(rows.read(x)),
        mean_(centring == Centring::None ? zeros<T>({1, 1}) : rows.mean(given_)),
        deviations_(centring == Centring::None ? given_ : rows.keep([this](const Int& piece) {
          return where(rows_.is_inside(piece), given_(piece) - mean_, 0);
        })),
        factor_(
            rsqrt((centring == Centring::CorrectedMean ? corrected_variance() : mean_square()) + epsilon)) {}

  Matrix mean() const { return correction_ ? mean_ + *correction_ : mean_; }
  /// The padding of the result is not zero.
  Matrix centred(const Int& piece) const {
    return correction_ ? deviations_(piece) - *correction_ : deviations_(piece);
  }
  const Matrix& factor() const { return factor_; }

 private:
  Matrix mean_square() const {
    return rows_.mean([&](const Int& piece) {
      const Matrix terms = deviations_(piece);
      return terms * terms;
    });
  }

  /// The corrected two-pass algorithm, which also sets `correction_`.
  Matrix corrected_variance() {
    const Matrix square = mean_square();
    const auto overflows = square == INFINITY;
    Matrix& correction = correction_.emplace(zeros<T>({mean_.shape(0), 1}));
    // The mean's rounding error matters only if the row's spread is smaller than the mean.
    if_(max(astype<int>(mean_ * mean_ > square || overflows)) > 0,
        [&] { correction = rows_.mean(deviations_); });
    return where(overflows, square, maximum(square - correction * correction, 0, {.propagate_nan = true}));
  }

  const Rows<T>& rows_;
  typename Rows<T>::Pieces given_;
  Matrix mean_;
  typename Rows<T>::Pieces deviations_;
  std::optional<Matrix> correction_;
  Matrix factor_;
};

template <typename T>
void norm_kernel(const ArrayAs<T, 3>& x, const Optional<T, 1>& weight, const Optional<T, 1>& bias,
                 const ArrayAs<T, 3>& out, const Scalar<T>& epsilon, Centring centring, RowTiling tiling) {
  const Rows<T> rows(x, tiling);
  const Moments<T> moments(rows, x, epsilon, centring);
  rows.write(out, [&](const Int& piece) {
    auto normal = moments.centred(piece) * moments.factor();
    if (weight) normal *= rows.shared(*weight, piece);
    return bias ? normal + rows.shared(*bias, piece) : normal;
  });
}

/// The sum is rounded before it is normalised, as it would be between two kernels.
template <typename T>
void add_norm_kernel(const ArrayAs<T, 3>& x, const ArrayAs<T, 3>& residual, const Optional<T, 1>& weight,
                     const ArrayAs<T, 3>& out, const ArrayAs<T, 3>& total, const Scalar<T>& epsilon,
                     RowTiling tiling) {
  const Rows<T> rows(x, tiling);
  const auto given = rows.read(x), carried = rows.read(residual);
  const auto sums =
      rows.keep([&](const Int& piece) { return x.convert(given(piece) + carried(piece)).template as<T>(); });
  const auto factor = rsqrt(rows.mean([&](const Int& piece) {
    const auto terms = sums(piece);
    return terms * terms;
  }) + epsilon);
  rows.each([&](const Int& piece) {
    const auto terms = sums(piece);
    total.store(rows.index(piece), terms);
    out.store(rows.index(piece), weight ? terms * factor * rows.shared(*weight, piece) : terms * factor);
  });
}

/// Also writes each row's mean and scale factor, which the gradient of the weight needs.
template <typename T>
void norm_backward_kernel(const ArrayAs<T, 3>& grad, const ArrayAs<T, 3>& x, const Optional<T, 1>& weight,
                          const Optional<T, 3>& grad_x, const Optional<T, 2>& means,
                          const Optional<T, 2>& factors, const Scalar<T>& epsilon, Centring centring,
                          RowTiling tiling) {
  const Rows<T> rows(x, tiling);
  const auto grads = rows.read(grad);
  const Moments<T> moments(rows, x, epsilon, centring);
  if (means) rows.write_one_for_each(*means, moments.mean());
  if (factors) rows.write_one_for_each(*factors, moments.factor());
  if (!grad_x) return;
  const auto weighted = rows.keep(
      [&](const Int& piece) { return weight ? grads(piece) * rows.shared(*weight, piece) : grads(piece); });
  const auto along = rows.sum([&](const Int& piece) { return weighted(piece) * moments.centred(piece); }) *
                     (moments.factor() * moments.factor() / rows.length());
  const auto mean = centring != Centring::None ? rows.mean(weighted) : zeros<T>({1, 1});
  rows.write(*grad_x, [&](const Int& piece) {
    return (weighted(piece) - mean - moments.centred(piece) * along) * moments.factor();
  });
}

/// Each row of the results is the partial sum over a share of the input rows.
template <typename T>
void norm_weights_kernel(const ArrayAs<T, 2>& grad, const ArrayAs<T, 2>& x, const Optional<T, 1>& means,
                         const Optional<T, 1>& factors, const Optional<T, 2>& grad_weight,
                         const Optional<T, 2>& grad_bias, Tiling tile, bool has_runs) {
  LongSum<T> for_weight(tile, has_runs), for_bias(tile, has_runs);
  const auto add_rows = [&](const Int& trip) {
    const Int i = trip * num_blocks(1) + block_id(1);
    const auto grads = grad.load({i, block_id(0)}, tile);
    for_bias.add(grads);
    if (grad_weight) {
      auto centred = x.load({i, block_id(0)}, tile);
      if (means) centred -= as_column(means->load_vector({i}, tile.rows));
      for_weight.add(grads * (centred * as_column(factors->load_vector({i}, tile.rows))));
    }
  };
  const Int trips = ceil_div(ceil_div(x.shape(0), tile.rows) - block_id(1), num_blocks(1));
  loop_in_runs(0, trips, has_runs, add_rows, [&] {
    for_weight.end_run();
    for_bias.end_run();
  });
  if (grad_weight) grad_weight->store({block_id(1), block_id(0)}, sum(for_weight.total(), 0));
  if (grad_bias) grad_bias->store({block_id(1), block_id(0)}, sum(for_bias.total(), 0));
}

void check_norm(const Call& call, const Tensor& x, std::initializer_list<const Tensor*> vectors) {
  call.require_floats(x);
  call.require(x.rank > 0, "x must have an axis to normalise");
  for (const Tensor* vector : vectors) {
    call.require_floats(*vector);
    call.require_shape(*vector, {x.extent(-1)});
  }
}

void normalise(const char* name, bool centres, const On& stream, const Tensor& x, const Tensor& weight,
               const Tensor& bias, const Tensor& out, double epsilon) {
  Call call(name, stream,
            {{"x", x}, {"weight", weight, kOptional}, {"bias", bias, kOptional}, {"out", out, kOptional}});
  check_norm(call, x, {&weight, &bias});
  const Tensor result = call.output(out, x.type, shape_of(x));
  const Tensor weights = call.apart(weight, {result}), biases = call.apart(bias, {result});
  const auto launch = [&](const Tensor& from, const Tensor& to) {
    const RowTiling tiling = tiling_of_rows(call, from, 1);
    with_float_for(x.type, [&]<typename T>(T) {
      call.launch(name, norm_kernel<T>, grid_of_rows(from, tiling), from, weights, biases, to, epsilon,
                  centring_for(x, centres), tiling);
    });
  };
  in_parts(x.rank - 1, 2, launch, call.apart_or_same(x, result), result);
}

/// `grad` and `x` are matrices.
void sum_for_weights(Call& call, const Tensor& grad, const Tensor& x, const Tensor& means,
                     const Tensor& factors, const Tensor& grad_weight, const Tensor& grad_bias) {
  const Tiling tile{16, 128};
  const int64_t across = ceil_div(x.extent(1), tile.columns);
  if (across == 0) return;
  const int64_t shares =
      std::max<int64_t>(1, std::min(8 * call.processors() / across, x.extent(0) / tile.rows / 4));
  const auto partial = [&](const Tensor& out) {
    return out && shares > 1 ? call.scratch(working_type(x.type), {shares, x.extent(1)}) : with_axis(out, 0);
  };
  const Tensor for_weight = partial(grad_weight), for_bias = partial(grad_bias);
  const bool has_runs = affords_runs(call.hardware(), (grad_weight ? grad_weight : grad_bias).type,
                                     x.extent(0) / tile.rows / shares);
  with_float_for(x.type, [&]<typename T>(T) {
    call.launch("norm_weights", norm_weights_kernel<T>, {across, shares}, grad, x, means, factors, for_weight,
                for_bias, tile, has_runs);
  });
  if (grad_weight && shares > 1) sum_rows(call, swapped(for_weight), grad_weight);
  if (grad_bias && shares > 1) sum_rows(call, swapped(for_bias), grad_bias);
}

void normalise_backward(const char* name, bool centres, const On& stream, const Tensor& grad, const Tensor& x,
                        const Tensor& weight, const Tensor& grad_x, const Tensor& grad_weight,
                        const Tensor& grad_bias, double epsilon) {
  Call call(name, stream,
            {{"grad", grad},
             {"x", x},
             {"weight", weight, kOptional},
             {"grad_x", grad_x, kOptional},
             {"grad_weight", grad_weight, kOptional},
             {"grad_bias", grad_bias, kOptional}});
  check_norm(call, x, {&weight, &grad_weight, &grad_bias});
  call.require_like(grad, x.type, shape_of(x));
  call.optional_output(grad_x, x.type, shape_of(x));
  for (const Tensor* vector : {&grad_weight, &grad_bias})
    call.optional_output(*vector, vector->type, {x.extent(-1)});
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_x, grad_weight, grad_bias}); };
  const Tensor grads = apart(grad), inputs = apart(x), weights = apart(weight);
  const auto for_each_row = [&](bool is_needed) {
    return is_needed ? call.scratch(working_type(x.type), leading_shape(x, 1)) : Tensor();
  };
  const Tensor means = for_each_row(grad_weight && centres), factors = for_each_row(bool(grad_weight));
  const auto launch = [&](const Tensor& from, const Tensor& slopes, const auto&... results) {
    const RowTiling tiling = tiling_of_rows(call, from, 2);
    with_float_for(x.type, [&]<typename T>(T) {
      call.launch(name, norm_backward_kernel<T>, grid_of_rows(from, tiling), slopes, from, weights,
                  results..., epsilon, centring_for(x, centres), tiling);
    });
  };
  if (grad_x || grad_weight) in_parts(x.rank - 1, 2, launch, inputs, grads, grad_x, means, factors);
  const auto flat = [&](const Tensor& rows) { return call.flattened(rows, 0, x.rank - 1); };
  if (grad_weight || grad_bias)
    sum_for_weights(call, flat(grads), flat(inputs), flat(means), flat(factors), grad_weight, grad_bias);
}

}  // namespace

void layer_norm(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Tensor& out, double epsilon) {
  normalise("layer_norm", true, stream, x, weight, bias, out, epsilon);
}

void rms_norm(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& out, double epsilon) {
  normalise("rms_norm", false, stream, x, weight, {}, out, epsilon);
}

void add_rms_norm(const On& stream, const Tensor& x, const Tensor& residual, const Tensor& weight,
                  const Tensor& out, const Tensor& total, double epsilon) {
  Call call("add_rms_norm", stream,
            {{"x", x},
             {"residual", residual},
             {"weight", weight, kOptional},
             {"out", out, kOptional},
             {"total", total, kOptional}});
  check_norm(call, x, {&weight});
  call.require_like(residual, x.type, shape_of(x));
  const Tensor normal = call.output(out, x.type, shape_of(x)), sums = call.output(total, x.type, shape_of(x));
  call.require(size_of(x) == 0 || !is_same_view(normal, sums), "out and total must be two arrays");
  const Tensor weights = call.apart(weight, {normal, sums});
  const auto apart = [&](const Tensor& input) {
    return call.apart_or_same(call.apart_or_same(input, normal), sums);
  };
  const auto launch = [&](const Tensor& from, const Tensor& carried, const auto&... results) {
    const RowTiling tiling = tiling_of_rows(call, from, 1);
    with_float_for(x.type, [&]<typename T>(T) {
      call.launch("add_rms_norm", add_norm_kernel<T>, grid_of_rows(from, tiling), from, carried, weights,
                  results..., epsilon, tiling);
    });
  };
  in_parts(x.rank - 1, 2, launch, apart(x), apart(residual), normal, sums);
}

void layer_norm_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& weight,
                         const Tensor& grad_x, const Tensor& grad_weight, const Tensor& grad_bias,
                         double epsilon) {
  normalise_backward("layer_norm_backward", true, stream, grad, x, weight, grad_x, grad_weight, grad_bias,
                     epsilon);
}

void rms_norm_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& weight,
                       const Tensor& grad_x, const Tensor& grad_weight, double epsilon) {
  normalise_backward("rms_norm_backward", false, stream, grad, x, weight, grad_x, grad_weight, {}, epsilon);
}

}  // namespace anytile::ops
