"""The library's differentiable kernels, as the PyTorch operators torch.ops.anytile.*.

Shapes are checked by the kernels, so the functions that allocate outputs take any.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anytile._core import ops as kernels
from anytile.torch._custom_op import custom_op
from anytile.torch._results import like, working_type
from anytile.torch._results import matmul as matmul_result


def _activate(x: Tensor, activation: str, out: Tensor) -> None:
    kernels.activate(x, out, activation)


def _activate_backward(grad_out: Tensor, x: Tensor, activation: str, grad_x: Tensor) -> None:
    kernels.activate_backward(grad_out, x, grad_x, activation)


def _softmax(x: Tensor, axis: int, out: Tensor) -> None:
    kernels.softmax(x, out, axis)


def _softmax_backward(grad_out: Tensor, out: Tensor, axis: int, grad_x: Tensor) -> None:
    kernels.softmax_backward(grad_out, out, grad_x, axis)


def _layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, out: Tensor) -> None:
    kernels.layer_norm(x, weight, bias, out, eps)


def _layer_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    weight: Tensor,
    eps: float,
    grad_x: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
) -> None:
    kernels.layer_norm_backward(grad_out, x, weight, grad_x, grad_weight, grad_bias, eps)


def _rms_norm(x: Tensor, weight: Tensor | None, eps: float, out: Tensor) -> None:
    kernels.rms_norm(x, weight, out, eps)


def _rms_norm_backward(
    grad_out: Tensor, x: Tensor, weight: Tensor, eps: float, grad_x: Tensor, grad_weight: Tensor
) -> None:
    kernels.rms_norm_backward(grad_out, x, weight, grad_x, grad_weight, eps)


def _cross_entropy(logits: Tensor, targets: Tensor, ignore_index: int, out: Tensor) -> None:
    kernels.cross_entropy(logits, targets, out, ignore_index)


def _cross_entropy_backward(
    grad_out: Tensor, logits: Tensor, targets: Tensor, ignore_index: int, grad_logits: Tensor
) -> None:
    kernels.cross_entropy_backward(grad_out, logits, targets, grad_logits, ignore_index)


def _swiglu(gate: Tensor, up: Tensor, out: Tensor) -> None:
    kernels.swiglu(gate, up, out)


def _swiglu_backward(grad_out: Tensor, gate: Tensor, up: Tensor, grad_gate: Tensor, grad_up: Tensor) -> None:
    kernels.swiglu_backward(grad_out, gate, up, grad_gate, grad_up)


def _add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None, eps: float, out: Tensor, total: Tensor
) -> None:
    kernels.add_rms_norm(x, residual, weight, out, total, eps)


def _add_rms_norm_backward(
    grad_out: Tensor,
    grad_total: Tensor,
    total: Tensor,
    weight: Tensor,
    eps: float,
    grad_x: Tensor | None,
    grad_residual: Tensor | None,
    grad_weight: Tensor,
) -> None:
    first = grad_residual if grad_x is None else grad_x
    kernels.rms_norm_backward(grad_out, total, weight, first, grad_weight, eps)
    if first is not None:
        kernels.add(first, grad_total, first)
    if grad_x is not None and grad_residual is not None:
        kernels.copy(grad_x, grad_residual)


def _linear_cross_entropy(
    x: Tensor, weight: Tensor, targets: Tensor, ignore_index: int, out: Tensor, logsumexp: Tensor
) -> None:
    kernels.linear_cross_entropy(x, weight, targets, out, ignore_index, logsumexp)


def _linear_cross_entropy_backward(
    grad_out: Tensor,
    x: Tensor,
    weight: Tensor,
    targets: Tensor,
    ignore_index: int,
    logsumexp: Tensor,
    grad_x: Tensor,
    grad_weight: Tensor,
) -> None:
    kernels.linear_cross_entropy_backward(
        grad_out, x, weight, targets, logsumexp, grad_x, grad_weight, ignore_index
    )


def _grouped_matmul(a: Tensor, b: Tensor, cumulative_lengths: Tensor, out: Tensor) -> None:
    kernels.grouped_matmul(a, b, cumulative_lengths, out)


def _grouped_matmul_backward(
    grad_out: Tensor, a: Tensor, b: Tensor, cumulative_lengths: Tensor, grad_a: Tensor, grad_b: Tensor
) -> None:
    kernels.grouped_matmul_backward(grad_out, a, b, cumulative_lengths, grad_a, grad_b)


ATTENTION_OPTIONS: dict[str, Any] = {
    "causal": bool,
    "scale": float | None,
    **dict.fromkeys(
        ("lengths", "query_lengths", "mask", "cumulative_lengths", "key_cumulative_lengths"), Tensor | None
    ),
    "window": int,
    "soft_cap": float,
    "dropout": float,
    **dict.fromkeys(("seed", "page_table"), Tensor | None),
    "k_scale": float,
    "v_scale": float,
}
"""In the order in which the binding takes them."""


def _with_attention_options(kernel: Callable[..., Any], before: str, after: str) -> Callable[..., None]:
    """A function of the tensors `before`, the options, and those `after`. `kernel` takes the options last."""
    types = dict.fromkeys(before.split(), Tensor) | ATTENTION_OPTIONS | dict.fromkeys(after.split(), Tensor)
    first, end = len(before.split()), -len(after.split())

    def _attention(*args: Any) -> None:
        kernel(*args[:first], *args[end:], *args[first:end])

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in types]
    _attention.__signature__, _attention.__annotations__ = inspect.Signature(parameters), types  # type: ignore[attr-defined]
    return _attention


def _matmul(a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None, out: Tensor | None) -> Tensor:
    return kernels.matmul(a, b, out, bias, activation, None, None)


def _summed_matmul_into(a: Tensor, b: Tensor, out: Tensor) -> None:
    """It sums over the axes along which `out` was broadcast."""
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *out.shape[-2:])
    out = out[(None,) * (len(shape) - out.ndim)]
    total = out if out.shape == shape else out.new_empty(shape, dtype=working_type(out))
    _matmul(a, b, None, None, total)
    for axis, extent in enumerate(out.shape):
        if extent != shape[axis]:
            total = kernels.sum(total, None, axis, True)
    if total is not out:
        kernels.copy(total, out)


def _matmul_backward(
    grad_out: Tensor,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    activation: str | None,
    grad_a: Tensor | None,
    grad_b: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    grad = grad_out
    if activation:
        before = _matmul(a, b, bias, None, None)
        grad = kernels.activate_backward(grad, before, before, activation)
    if b.ndim == 1:
        b, grad, grad_b = b[:, None], grad[..., None], None if grad_b is None else grad_b[:, None]
    if a.ndim == 1:
        a, grad, grad_a = a[None], grad[..., None, :], None if grad_a is None else grad_a[None]
    if grad_a is not None:
        _summed_matmul_into(grad, b.mT, grad_a)
    if b.ndim == 2:
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
    if grad_b is not None:
        _summed_matmul_into(a.mT, grad, grad_b)
    if grad_bias is not None:
        kernels.sum(grad.flatten(0, -2), grad_bias, 0, False)


_LIKE_X = {"out": lambda x: torch.empty_like(x)}

activate = custom_op("anytile::activate", _activate, outputs=_LIKE_X, backward=_activate_backward)
softmax = custom_op("anytile::softmax", _softmax, outputs=_LIKE_X, backward=_softmax_backward)
layer_norm = custom_op("anytile::layer_norm", _layer_norm, outputs=_LIKE_X, backward=_layer_norm_backward)
rms_norm = custom_op("anytile::rms_norm", _rms_norm, outputs=_LIKE_X, backward=_rms_norm_backward)
matmul = custom_op("anytile::matmul", _matmul, outputs={"out": matmul_result}, backward=_matmul_backward)
cross_entropy = custom_op(
    "anytile::cross_entropy",
    _cross_entropy,
    outputs={"out": lambda logits: logits.new_empty(logits.shape[:-1], dtype=working_type(logits))},
    backward=_cross_entropy_backward,
)
swiglu = custom_op(
    "anytile::swiglu",
    _swiglu,
    outputs={"out": lambda gate: gate.new_empty(gate.shape)},
    backward=_swiglu_backward,
)
add_rms_norm = custom_op(
    "anytile::add_rms_norm",
    _add_rms_norm,
    outputs={"out": like, "total": like},
    backward=_add_rms_norm_backward,
)
linear_cross_entropy = custom_op(
    "anytile::linear_cross_entropy",
    _linear_cross_entropy,
    outputs=dict.fromkeys(("out", "logsumexp"), lambda x: x.new_empty(x.shape[:-1], dtype=working_type(x))),
    backward=_linear_cross_entropy_backward,
)
grouped_matmul = custom_op(
    "anytile::grouped_matmul",
    _grouped_matmul,
    outputs={"out": lambda a, b: a.new_empty((*a.shape[:1], *b.shape[2:]))},
    backward=_grouped_matmul_backward,
)
attention = custom_op(
    "anytile::attention",
    _with_attention_options(kernels.attention, "q k v", "out logsumexp"),
    outputs={
        "out": lambda q, v: q.new_empty((*q.shape[:-1], *v.shape[-1:])),
        "logsumexp": lambda q: q.new_empty(q.shape[:-1], dtype=working_type(q)),
    },
    backward=_with_attention_options(
        kernels.attention_backward, "grad_out q k v out logsumexp", "grad_q grad_k grad_v"
    ),
)
