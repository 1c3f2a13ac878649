"""The gradients of the operators that need no forward pass of their own.

For each input there is a function, which takes `grad` and whichever it names of the inputs, `out`, and
`x_shape` for a tensor `x`. Only what those of the needed gradients name is saved.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from anytile._core import Error
from anytile.ops import _call
from anytile.torch._custom_op import ByName

_Rules = dict[str, Callable[..., Tensor]]


def _either(tensor: Tensor | None, number: float | None) -> Any:
    return number if tensor is None else tensor


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return torch.where(ties, grad / 2, grad).masked_fill(loses, 0)


def _extreme(loses: Callable[[Tensor, Any], Tensor]) -> _Rules:
    return {
        "a": lambda grad, a, b, b_number: _share(
            grad, loses(a, _either(b, b_number)), a == _either(b, b_number)
        ).sum_to_size(a.shape),
        "b": lambda grad, b, a, a_number: _share(
            grad, loses(b, _either(a, a_number)), b == _either(a, a_number)
        ).sum_to_size(b.shape),
    }


def _spread(grad: Tensor, x_shape: Sequence[int], axis: int | None, keepdims: bool) -> Tensor:
    return (grad if axis is None or keepdims else grad.unsqueeze(axis)).expand(x_shape)


def _of_mean(grad: Tensor, x_shape: Sequence[int], axis: int | None, keepdims: bool) -> Tensor:
    return _spread(grad / (math.prod(x_shape) if axis is None else x_shape[axis]), x_shape, axis, keepdims)


def _of_max_or_min(grad: Tensor, x: Tensor, out: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    """Elements that tie share it."""
    wins = x == _spread(out, x.shape, axis, keepdims)
    return _spread(grad, x.shape, axis, keepdims) * wins / wins.sum(axis, keepdim=True)


def _pairs(x: Tensor, interleaved: bool) -> Any:
    return x.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x.unflatten(-1, (2, -1)).unbind(-2)


def _of_angle(grad: Tensor, x: Tensor, interleaved: bool, like: Tensor, is_sine: bool) -> Tensor:
    (x0, x1), (grad0, grad1) = _pairs(x, interleaved), _pairs(grad, interleaved)
    return (
        (grad1 * x0 - grad0 * x1 if is_sine else grad0 * x0 + grad1 * x1)
        .sum_to_size(like.shape)
        .to(like.dtype)
    )


def _of_fft(grad: Tensor, x_shape: Sequence[int], inverse: bool) -> Tensor:
    pairs: Tensor = _call("fft", grad, None, not inverse)
    return (pairs / x_shape[-2] if inverse else pairs * x_shape[-2])[..., : x_shape[-1]]


def _of_convolution(place: int) -> Callable[..., Tensor]:
    def rule(
        grad: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
    ) -> Tensor:
        result = torch.empty_like((x, weight, bias)[place])
        results = [result if i == place else None for i in range(3)]
        _call("conv2d_backward", grad, x, weight, *results, stride, padding, dilation, groups)
        return result

    return rule


def _of_pooling(name: str) -> _Rules:
    return {
        "x": lambda grad, x, size, stride, padding: _call(
            name, grad, x, torch.empty_like(x), size, stride, padding
        )
    }


def _before_activation(
    grad: Tensor,
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    group: int,
    rows_in_group: int,
    bias: Tensor | None,
    activation: str | None,
) -> Tensor:
    if activation is None:
        return grad
    before = _call(
        "quantized_matmul", a, codes, scales, zero_points, group, rows_in_group, None, bias, None, None
    )
    return _call("activate_backward", grad, before, torch.empty_like(before), activation)


def _through_quantized(
    grad: Tensor,
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    group: int,
    rows_in_group: int,
    bias: Tensor | None,
    activation: str | None,
) -> Tensor:
    parts = codes, scales, zero_points, group, rows_in_group
    weight = _call("dequantize", *parts, grad.new_empty((grad.shape[-1], a.shape[-1])))
    slopes = _before_activation(grad, a, *parts, bias, activation)
    return _call("matmul", slopes, weight, None, None, None, None, None)


RULES: dict[str, _Rules] = {
    "add": {
        "a": lambda grad, a_shape: grad.sum_to_size(a_shape),
        "b": lambda grad, b_shape: grad.sum_to_size(b_shape),
    },
    "subtract": {
        "a": lambda grad, a_shape: grad.sum_to_size(a_shape),
        "b": lambda grad, b_shape: -grad.sum_to_size(b_shape),
    },
    "multiply": {
        "a": lambda grad, a_shape, b, b_number: (grad * _either(b, b_number)).sum_to_size(a_shape),
        "b": lambda grad, b_shape, a, a_number: (grad * _either(a, a_number)).sum_to_size(b_shape),
    },
    "divide": {
        "a": lambda grad, a_shape, b, b_number: (grad / _either(b, b_number)).sum_to_size(a_shape),
        "b": lambda grad, b, out: (-grad * (out / b)).sum_to_size(b.shape),
    },
    "maximum": _extreme(lambda own, other: own < other),
    "minimum": _extreme(lambda own, other: own > other),
    "copy": {"x": lambda grad: grad},
    "transpose": {"x": lambda grad, axis0, axis1: grad.transpose(axis0, axis1)},
    "sum": {"x": _spread},
    "mean": {"x": _of_mean},
    "max": {"x": _of_max_or_min},
    "min": {"x": _of_max_or_min},
    "cumsum": {"x": lambda grad, axis: _call("cumsum", grad.flip(axis), None, axis).flip(axis)},
    "embedding": {
        "table": lambda grad, indices, table_shape: _call(
            "embedding_backward", grad, indices, grad.new_empty(table_shape)
        )
    },
    "rotary": {
        "x": lambda grad, cos, sin, interleaved: _call("rotary", grad, cos, -sin, None, interleaved),
        "cos": lambda grad, x, cos, interleaved: _of_angle(grad, x, interleaved, cos, is_sine=False),
        "sin": lambda grad, x, sin, interleaved: _of_angle(grad, x, interleaved, sin, is_sine=True),
    },
    "fft": {"x": _of_fft},
    "conv2d": {name: _of_convolution(place) for place, name in enumerate(("x", "weight", "bias"))},
    "max_pool2d": _of_pooling("max_pool2d_backward"),
    "avg_pool2d": _of_pooling("avg_pool2d_backward"),
    # Autograd sums a gradient down to its input's shape.
    "quantized_matmul": {"a": _through_quantized, "bias": _before_activation},
}


def register_gradients(name: str, operator: Any, inputs: list[str]) -> None:
    rules = {key: ByName(rule) for key, rule in RULES[name].items()}

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor, keys: list[str] = inputs) -> None:
        values = dict(zip(keys, inputs, strict=True))
        tensors = {key: x for key, x in values.items() if isinstance(x, Tensor)}
        for key, x in tensors.items():
            if x.requires_grad and key not in rules:
                raise Error(f"{name}: {key} requires a gradient, and there is none for it; detach it")
        named = {each for key, x in tensors.items() if x.requires_grad for each in rules[key].names}
        values |= {f"{key}_shape": x.shape for key, x in tensors.items()} | {"out": output}
        saved = {key: x for key, x in values.items() if key in named and isinstance(x, Tensor)}
        ctx.save_for_backward(*saved.values())
        ctx.saved_names, ctx.others = (
            list(saved),
            {key: x for key, x in values.items() if not isinstance(x, Tensor)},
        )

    def compute(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values = ctx.others | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True)) | {"grad": grad}
        return tuple(
            rules[key](values) if is_needed else None
            for key, is_needed in zip(inputs, ctx.needs_input_grad, strict=True)
        )

    operator.register_autograd(compute, setup_context=save)
