"""The library's differentiable kernels, as the PyTorch operators torch.ops.anytile.*.

Shapes are checked by the kernels, so the functions that allocate outputs take any.
"""

import torch
from torch import Tensor

from anytile._core import ops as kernels
from anytile.torch._custom_op import custom_op
from anytile.torch._results import matmul as matmul_result
from anytile.torch._results import working_type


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


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: Tensor | None,
    causal: bool,
    scale: float | None,
    out: Tensor,
    logsumexp: Tensor,
) -> None:
    kernels.attention(q, k, v, out, causal, scale, lengths, logsumexp)


def _attention_backward(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: Tensor | None,
    causal: bool,
    scale: float | None,
    out: Tensor,
    logsumexp: Tensor,
    grad_q: Tensor,
    grad_k: Tensor,
    grad_v: Tensor,
) -> None:
    kernels.attention_backward(
        grad_out, q, k, v, out, logsumexp, grad_q, grad_k, grad_v, causal, scale, lengths
    )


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
attention = custom_op(
    "anytile::attention",
    _attention,
    outputs={
        "out": lambda q, v: q.new_empty((*q.shape[:-1], *v.shape[-1:])),
        "logsumexp": lambda q: q.new_empty(q.shape[:-1], dtype=working_type(q)),
    },
    backward=_attention_backward,
)
