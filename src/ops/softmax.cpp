// Softmax, and the cross-entropy that is taken of it.
#include <cmath>

#include "ops/rows.h"

namespace anytile::ops {
namespace {

/// The softmax of a block's rows is `weights / total`.
template <typename T>
struct Exponentials {
  Exponentials(const Rows<T>& rows, const ArrayAs<T, 3>& x)
      : logits(rows.read(x, Padding::NegativeInfinity)),
        largest(rows.max(logits)),
        weights(rows.keep([this](const Int& piece) { return exp(logits(piece) - largest); })),
        total(rows.sum(weights)) {}

  typename Rows<T>::Pieces logits;
  Tile<T, 2> largest;
  typename Rows<T>::Pieces weights;
  Tile<T, 2> total;
};

template <typename T>
void softmax_kernel(const ArrayAs<T, 3>& x, const ArrayAs<T, 3>& out, RowTiling tiling) {
  const Rows<T> rows(x, tiling);
  const Exponentials<T> softmax(rows, x);
  const auto factor = 1 / softmax.total;
  rows.write(out, [&](const Int& piece) { return softmax.weights(piece) * factor; });
}

template <typename T>
void softmax_backward_kernel(const ArrayAs<T, 3>& grad, const ArrayAs<T, 3>& out, const ArrayAs<T, 3>& grad_x,
                             RowTiling tiling) {
  const Rows<T> rows(out, tiling);
  const auto grads = rows.read(grad), shares = rows.read(out);
  const auto mean = rows.sum([&](const Int& piece) { return grads(piece) * shares(piece); });
  rows.write(grad_x, [&](const Int& piece) { return shares(piece) * (grads(piece) - mean); });
}

/// The target classes of a tile block's rows.
template <typename T>
struct Targets {
  Targets(const Rows<T>& rows, const Tile<int64_t, 2>& given, const Int& classes,
          const Scalar<int64_t>& ignored, const RangeCheck& check)
      : rows(rows),
        number(astype<int>(given)),
        is_ignored(given == ignored),
        is_valid(given >= 0 && given < classes) {
    check.require(is_valid || is_ignored);
  }

  Tile<bool, 2> is_at(const Int& piece) const { return rows.columns(piece) == number; }
  Tile<T, 2> where_counted(const Tile<T, 2>& x) const {
    return where(is_ignored, 0, where(is_valid, x, NAN));
  }

  const Rows<T>& rows;
  Tile<int, 2> number;
  Tile<bool, 2> is_ignored, is_valid;
};

/// If `grad_logits` is given, this is the backward pass, and `losses` holds the gradients of the losses.
template <typename T>
void cross_entropy_kernel(const ArrayAs<T, 3>& logits, const ArrayAs<int64_t, 2>& classes,
                          const ArrayAs<T, 2>& losses, const Optional<T, 3>& grad_logits,
                          const Scalar<int64_t>& ignored, const RangeCheck& check, RowTiling tiling) {
  const Rows<T> rows(logits, tiling);
  const Targets<T> targets(rows, rows.one_for_each(classes), logits.shape(2), ignored, check);
  const Exponentials<T> softmax(rows, logits);
  if (!grad_logits) {
    const auto row = as_column(block_id(0) * tiling.tile.rows + arange(tiling.tile.rows));
    const auto chosen = logits.gather(std::tuple{block_id(1), row, targets.number});
    return rows.write_one_for_each(losses,
                                   targets.where_counted(log(softmax.total) - (chosen - softmax.largest)));
  }
  const auto grad = targets.where_counted(rows.one_for_each(losses)), factor = 1 / softmax.total;
  rows.write(*grad_logits, [&](const Int& piece) {
    const auto slope = softmax.weights(piece) * factor - astype<T>(targets.is_at(piece));
    return where(targets.is_ignored, 0, slope * grad);
  });
}

void check_logits(const Call& call, const Tensor& logits, const Tensor& targets) {
  call.require_floats(logits);
  call.require_integers(targets);
  call.require(logits.rank > 0 && logits.extent(-1) > 0, "logits must have a last axis of classes");
  call.require_shape(targets, leading_shape(logits, 1));
}

void launch_cross_entropy(const Call& call, const Tensor& whole, const Tensor& all_targets,
                          const Tensor& all_losses, const Tensor& whole_grad, int64_t ignored) {
  const auto launch = [&](const Tensor& logits, const Tensor& targets, const Tensor& losses,
                          const Tensor& grad) {
    const RowTiling tiling = tiling_of_rows(call, logits, 1);
    with_float_for(logits.type, [&]<typename T>(T) {
      call.launch(grad ? "cross_entropy_backward" : "cross_entropy", cross_entropy_kernel<T>,
                  grid_of_rows(logits, tiling), logits, targets, losses, grad, ignored,
                  call.range_check("cross_entropy: a target is neither a class nor the ignored number"),
                  tiling);
    });
  };
  in_parts(whole.rank - 1, 2, launch, whole, all_targets, all_losses, whole_grad);
}

}  // namespace

void softmax(const On& stream, const Tensor& x, const Tensor& out, int axis) {
  Call call("softmax", stream, {{"x", x}, {"out", out, kOptional}});
  call.require_floats(x);
  axis = call.checked_axis(x, axis);
  const Tensor result = call.output(out, x.type, shape_of(x));
  const auto launch = [&](const Tensor& from, const Tensor& to) {
    const RowTiling tiling = tiling_of_rows(call, from, 1);
    with_float_for(x.type, [&]<typename T>(T) {
      call.launch("softmax", softmax_kernel<T>, grid_of_rows(from, tiling), from, to, tiling);
    });
  };
  in_parts(x.rank - 1, 2, launch, moved(call.apart_or_same(x, result), axis, -1), moved(result, axis, -1));
}

void softmax_backward(const On& stream, const Tensor& grad, const Tensor& out, const Tensor& grad_x,
                      int axis) {
  Call call("softmax_backward", stream, {{"grad", grad}, {"out", out}, {"grad_x", grad_x}});
  call.require_floats(out);
  call.require_like(grad, out.type, shape_of(out));
  axis = call.checked_axis(out, axis);
  call.output(grad_x, out.type, shape_of(out));
  const auto launch = [&](const Tensor& grads, const Tensor& shares, const Tensor& to) {
    const RowTiling tiling = tiling_of_rows(call, shares, 2);
    with_float_for(out.type, [&]<typename T>(T) {
      call.launch("softmax_backward", softmax_backward_kernel<T>, grid_of_rows(to, tiling), grads, shares, to,
                  tiling);
    });
  };
  const auto prepared = [&](const Tensor& x) { return moved(call.apart_or_same(x, grad_x), axis, -1); };
  in_parts(out.rank - 1, 2, launch, prepared(grad), prepared(out), moved(grad_x, axis, -1));
}

void cross_entropy(const On& stream, const Tensor& logits, const Tensor& targets, const Tensor& out,
                   int64_t ignored) {
  Call call("cross_entropy", stream, {{"logits", logits}, {"targets", targets}, {"out", out, kOptional}});
  check_logits(call, logits, targets);
  const Tensor losses = call.output(out, working_type(logits.type), shape_of(targets));
  launch_cross_entropy(call, call.apart(logits, {losses}), call.apart(targets, {losses}), losses, {},
                       ignored);
}

void cross_entropy_backward(const On& stream, const Tensor& grad, const Tensor& logits, const Tensor& targets,
                            const Tensor& grad_logits, int64_t ignored) {
  Call call("cross_entropy_backward", stream,
            {{"grad", grad}, {"logits", logits}, {"targets", targets}, {"grad_logits", grad_logits}});
  check_logits(call, logits, targets);
  call.require_like(grad, working_type(logits.type), shape_of(targets));
  call.output(grad_logits, logits.type, shape_of(logits));
  launch_cross_entropy(call, call.apart_or_same(logits, grad_logits), call.apart(targets, {grad_logits}),
                       call.apart(grad, {grad_logits}), grad_logits, ignored);
}

}  // namespace anytile::ops
