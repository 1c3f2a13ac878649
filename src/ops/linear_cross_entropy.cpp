// A linear layer and the cross entropy of its logits. The forward pass keeps two numbers of each row of a
// tile of logits. The backward pass computes the logits again, for one slab of classes at a time.
#include "ops/matmul_plan.h"
#include "ops/rows.h"

namespace anytile::ops {
namespace {

constexpr int64_t kLogitsInASlab = 1 << 26;

template <typename T>
Tile<T, 2> logits_of_block(const ArrayAs<T, 2>& x, const ArrayAs<T, 2>& weight, MatmulTile tile) {
  auto total = zeros<T>({tile.rows, tile.columns});
  for (const Int& k : range(ceil_div(x.shape(1), tile.k))) {
    const Stored left = x.load_stored({block_id(0), k}, {tile.rows, tile.k});
    total = mma(left, weight.load_stored({block_id(1), k}, {tile.columns, tile.k}).transposed(), total);
  }
  return total;
}

enum Summary : uint8_t { kLargestLogit, kSumOfWeights, kChosenLogit, kSummaries };

/// `summaries` is [summary, tile of classes, row].
template <typename T>
void summarise_logits_kernel(const ArrayAs<T, 2>& x, const ArrayAs<T, 2>& weight,
                             const ArrayAs<int64_t, 1>& targets, const ArrayAs<T, 3>& summaries,
                             MatmulTile tile) {
  const Int i = block_id(0), j = block_id(1);
  const auto classes = as_row(j * tile.columns + arange(tile.columns));
  const auto logits = where(classes < weight.shape(0), logits_of_block(x, weight, tile), kLowest<T>);
  const auto largest = maximum(max(logits, 1), std::numeric_limits<T>::lowest());
  summaries.store({int{kLargestLogit}, j, i}, largest);
  summaries.store({int{kSumOfWeights}, j, i},
                  sum(exp2((logits - as_column(largest)) * std::numbers::log2e), 1));
  summaries.store(
      {int{kChosenLogit}, j, i},
      sum(where(classes == as_column(astype<int>(targets.load_vector({i}, tile.rows))), logits, 0), 1));
}

template <typename T>
void losses_kernel(const ArrayAs<T, 3>& summaries, const ArrayAs<int64_t, 1>& targets,
                   const ArrayAs<T, 1>& losses, const Optional<T, 1>& logsumexp, const Int& classes,
                   const Scalar<int64_t>& ignored, Tiling tile, const RangeCheck& check) {
  const Int i = block_id(0);
  auto largest = full<T>({tile.columns}, std::numeric_limits<T>::lowest()), total = zeros<T>({tile.columns}),
       chosen = total;
  for (const Int& j : range(ceil_div(summaries.shape(1), tile.rows))) {
    const auto peaks = summaries.load({int{kLargestLogit}, j, i}, tile, Padding::NegativeInfinity);
    const auto before = largest;
    largest = maximum(largest, max(peaks, 0));
    total = total * exp(before - largest) +
            sum(summaries.load({int{kSumOfWeights}, j, i}, tile) * exp(peaks - largest), 0);
    chosen += sum(summaries.load({int{kChosenLogit}, j, i}, tile), 0);
  }
  const auto target = targets.load_vector({i}, tile.columns);
  const auto is_class = target >= 0 && target < classes;
  check.require(is_class || target == ignored);
  losses.store({i}, where(target == ignored, 0, where(is_class, log(total) - (chosen - largest), NAN)));
  if (logsumexp) logsumexp->store({i}, largest + log(total));
}

/// `weight` is the slab from the class `first` on.
template <typename T>
void logit_gradients_kernel(const ArrayAs<T, 2>& x, const ArrayAs<T, 2>& weight,
                            const ArrayAs<int64_t, 1>& targets, const ArrayAs<T, 1>& grad,
                            const ArrayAs<T, 1>& logsumexp, const ArrayAs<T, 2>& out, const Int& first,
                            const Scalar<int64_t>& ignored, MatmulTile tile) {
  const Int i = block_id(0), j = block_id(1);
  const auto logits = logits_of_block(x, weight, tile);
  const auto target = as_column(targets.load_vector({i}, tile.rows));
  const auto shares = exp2((logits - as_column(logsumexp.load_vector({i}, tile.rows))) * std::numbers::log2e);
  const auto slopes = where(as_row(j * tile.columns + arange(tile.columns)) == astype<int>(target) - first,
                            shares - 1, shares);
  out.store({i, j}, where(target == ignored, 0, slopes * as_column(grad.load_vector({i}, tile.rows))));
}

void check_layer(const Call& call, const Tensor& x, const Tensor& weight, const Tensor& targets) {
  call.require(x.rank == 2 && weight.rank == 2 && x.extent(1) == weight.extent(1) && weight.extent(0) > 0,
               "x must be [row, feature], and weight [class, feature]");
  call.require_floats(x);
  call.require(weight.type == x.type, "x and weight must be of one type; copy converts");
  call.require_integers(targets);
  call.require_shape(targets, {x.extent(0)});
}

}  // namespace

void linear_cross_entropy(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& targets,
                          const Tensor& out, int64_t ignored, const Tensor& logsumexp) {
  Call call("linear_cross_entropy", stream,
            {{"x", x},
             {"weight", weight},
             {"targets", targets},
             {"out", out, kOptional},
             {"logsumexp", logsumexp, kOptional}});
  check_layer(call, x, weight, targets);
  const int64_t rows = x.extent(0);
  const Tensor losses = call.output(out, working_type(x.type), {rows}),
               classes = call.apart(targets, {losses, logsumexp});
  call.optional_output(logsumexp, losses.type, {rows});
  const MatmulTile tile = large_matmul_tile(call.hardware(), x.type);
  const int64_t across = ceil_div(weight.extent(0), tile.columns);
  const Tensor summaries = call.scratch(losses.type, {kSummaries, across, rows});
  const Tiling of_summaries{32, 32};
  with_float_for(x.type, [&]<typename T>(T) {
    call.launch("summarise_logits", summarise_logits_kernel<T>, {ceil_div(rows, tile.rows), across}, x,
                weight, classes, summaries, tile);
    call.launch("linear_cross_entropy", losses_kernel<T>, {ceil_div(rows, of_summaries.columns)}, summaries,
                classes, losses, logsumexp, weight.extent(0), ignored, of_summaries,
                call.range_check("linear_cross_entropy: a target is neither a class nor the ignored number"));
  });
}

void linear_cross_entropy_backward(const On& stream, const Tensor& grad, const Tensor& x,
                                   const Tensor& weight, const Tensor& targets, const Tensor& logsumexp,
                                   const Tensor& grad_x, const Tensor& grad_weight, int64_t ignored) {
  Call call("linear_cross_entropy_backward", stream,
            {{"grad", grad},
             {"x", x},
             {"weight", weight},
             {"targets", targets},
             {"logsumexp", logsumexp},
             {"grad_x", grad_x, kOptional},
             {"grad_weight", grad_weight, kOptional}});
  check_layer(call, x, weight, targets);
  const int64_t rows = x.extent(0), classes = weight.extent(0);
  for (const Tensor* column : {&grad, &logsumexp}) call.require_like(*column, working_type(x.type), {rows});
  call.optional_output(grad_x, x.type, shape_of(x));
  call.optional_output(grad_weight, x.type, shape_of(weight));
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_x, grad_weight}); };
  const Tensor inputs = apart(x), weights = apart(weight), grads = apart(grad), logs = apart(logsumexp),
               chosen = apart(targets);

  const MatmulTile tile = large_matmul_tile(call.hardware(), x.type);
  const int64_t width = round_up(
      std::min({std::max<int64_t>(kLogitsInASlab / std::max<int64_t>(rows, 1), 1), ceil_div(classes, 4)}),
      tile.columns);
  const Tensor slab = call.scratch(x.type, {rows, width});
  const Tensor total = grad_x ? call.scratch(logsumexp.type, shape_of(x)) : Tensor(),
               part = grad_x ? call.scratch(total.type, shape_of(x)) : Tensor();
  // The binding's allocator would hold each matmul's scratch memory until the last.
  const On inner(stream.device, stream.handle, nullptr);
  for (int64_t first = 0; first < classes; first += width) {
    const int64_t count = std::min(width, classes - first);
    const Tensor own_weights = sliced(weights, 0, first, count), slopes = sliced(slab, 1, 0, count);
    with_float_for(x.type, [&]<typename T>(T) {
      call.launch("logit_gradients", logit_gradients_kernel<T>,
                  {ceil_div(rows, tile.rows), ceil_div(count, tile.columns)}, inputs, own_weights, chosen,
                  grads, logs, slopes, first, ignored, tile);
    });
    if (grad_weight) matmul(inner, swapped(slopes), inputs, sliced(grad_weight, 0, first, count));
    if (grad_x) matmul(inner, slopes, own_weights, first == 0 ? total : part);
    if (grad_x && first > 0) add(inner, total, part, total);
  }
  if (grad_x) copy_elements(call, total, grad_x);
}

}  // namespace anytile::ops
