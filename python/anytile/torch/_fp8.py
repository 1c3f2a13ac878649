from typing import Any

import torch
from torch import Tensor

from anytile._core import Error
from anytile._core import ops as kernels
from anytile.torch._custom_op import custom_op

_MAX_HISTORY = 1024


def _quantize(
    x: Tensor,
    history: Tensor | None,
    is_gradient: bool,
    transposes: bool,
    out: Tensor,
    transposed: Tensor,
    scale: Tensor,
    seen: Tensor,
) -> None:
    kernels.quantize(x, out, transposed if transposes else None, scale, history, seen)


def _multiply(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None, like: Tensor, out: Tensor
) -> None:
    kernels.matmul(a, b.T, out, bias, None, scale_a, scale_b)


def _fp8_matrix(like: Tensor, rows: int, columns: int, is_gradient: bool) -> Tensor:
    """Its rows are padded to what the tensor cores' loads need."""
    dtype = torch.float8_e5m2 if is_gradient else torch.float8_e4m3fn
    return like.new_empty_strided((rows, columns), ((columns + 15) // 16 * 16, 1), dtype=dtype)


quantize = custom_op(
    "anytile::quantize",
    _quantize,
    outputs={
        "out": lambda x, is_gradient: _fp8_matrix(x, x.shape[0], x.shape[1], is_gradient),
        "transposed": lambda x, is_gradient, transposes: _fp8_matrix(
            x, x.shape[1] if transposes else 0, x.shape[0], is_gradient
        ),
        "scale": lambda x: x.new_empty((), dtype=torch.float32),
        "seen": lambda x: x.new_empty((), dtype=torch.float32),
    },
)
# a @ b.T, in the type of `like`.
multiply = custom_op(
    "anytile::scaled_matmul",
    _multiply,
    outputs={"out": lambda a, b, like: like.new_empty((a.shape[0], b.shape[0]))},
)


def _cast(x: Tensor, histories: Tensor | None, which: int, transposes: bool) -> tuple[Tensor, Tensor, Tensor]:
    history = None if histories is None else histories[which]
    out, transposed, scale, seen = quantize(x, history, which == 2, transposes)
    if history is not None:
        history.copy_(torch.cat([seen[None], history[:-1]]))
    return out, transposed, scale


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    """FP8 tensor cores want both operands K-major, so each tensor is cast in both orders."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, histories: Tensor | None) -> Tensor:
        x8, x8_transposed, x_scale = _cast(x, histories, 0, ctx.needs_input_grad[1])
        weight8, weight8_transposed, weight_scale = _cast(weight, histories, 1, ctx.needs_input_grad[0])
        ctx.save_for_backward(x8_transposed, x_scale, weight8_transposed, weight_scale, weight)
        ctx.histories = histories  # It is not saved, because it changes before the backward pass.
        return multiply(x8, weight8, x_scale, weight_scale, bias, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x8, x_scale, weight8, weight_scale, weight = ctx.saved_tensors
        for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        grad8, grad8_transposed, scale = _cast(grad, ctx.histories, 2, for_weight)
        return (
            multiply(grad8, weight8, scale, weight_scale, None, grad) if for_x else None,
            multiply(grad8_transposed, x8, scale, x_scale, None, weight) if for_weight else None,
            grad.sum(0, dtype=torch.float32) if for_bias else None,
            None,
        )


class FP8Linear(torch.nn.Linear):  # type: ignore[misc]
    """A linear layer whose matmuls take E4M3 inputs and weights, and E5M2 gradients.

    Each tensor is scaled by its largest magnitude. With `history`, training uses the largest of that many
    earlier steps, which spares reading each tensor twice. The buffer `maxima` holds them.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        history: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if not 0 <= history <= _MAX_HISTORY:
            raise Error(f"FP8Linear: history is {history}; give 0 to {_MAX_HISTORY}")
        super().__init__(in_features, out_features, bias, device=device, dtype=dtype)
        self.register_buffer("maxima", torch.zeros((3, history), device=device) if history else None)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 0 or x.shape[-1] != self.in_features:
            raise Error(
                f"FP8Linear: x is {list(x.shape)}, and does not fit a weight of {list(self.weight.shape)}"
            )
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        rows = x.reshape(-1, self.in_features)
        y = _Linear.apply(rows, self.weight, self.bias, self.maxima if self.training else None)
        return y.view(*x.shape[:-1], self.out_features)
