"""Operators that PyTorch builds from others, in a way that depends on the device."""

import functools
from typing import Any

import torch

from anytile._stand_in import internals
from anytile._stand_in.patching import find_operator, replace_composite

_TRANSFORMS = [f"fft_{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n")]


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(inputs: Any, hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = _biased(inputs, input_bias) + _biased(hidden, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, torch.empty_like(gates)


def _gru_cell(inputs: Any, hidden: Any, state: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    input_reset, input_update, input_new = _biased(inputs, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (state - new), torch.empty_like(inputs)


def _transform(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Only CUDA has Fourier transforms in f16."""
    operator = find_operator(name)
    if x.dtype not in (torch.float16, torch.complex32):
        return operator.decompose(x, *args, **kwargs)
    result = operator.decompose(x.to(torch.promote_types(x.dtype, torch.float32)), *args, **kwargs)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def _attention(
    q: Any, k: Any, v: Any, mask: Any = None, dropout: float = 0.0, is_causal: bool = False, **options: Any
) -> Any:
    """Fused where the CPU can, so that memory and the result's strides are as on a GPU."""
    backends = torch.backends.cuda
    if (
        (backends.flash_sdp_enabled() or not backends.math_sdp_enabled())
        and mask is None
        and not dropout
        and all(_suits_fused_attention(x, q) for x in (q, k, v))
        and k.shape == v.shape
        and (q.shape[1] % k.shape[1] == 0 if options.get("enable_gqa") else q.shape[1] == k.shape[1])
    ):
        return internals.fused_attention(q, k, v, is_causal, options.get("scale"))
    operator = find_operator("scaled_dot_product_attention")
    return operator.decompose(q, k, v, mask, dropout, is_causal, **options)


def _suits_fused_attention(x: Any, q: Any) -> bool:
    return (
        x.dim() == 4
        and x.dtype in (torch.float16, torch.bfloat16, torch.float32)
        and (x.dtype, x.shape[0], x.shape[3], x.stride(3)) == (q.dtype, q.shape[0], q.shape[3], 1)
        and x.numel() > 0
    )


def install() -> None:
    # The cells' last result is a workspace for CUDA's backward kernels, and stays unused.
    replace_composite("_thnn_fused_lstm_cell", _lstm_cell)
    replace_composite("_thnn_fused_gru_cell", _gru_cell)
    replace_composite("scaled_dot_product_attention", _attention)
    for name in _TRANSFORMS:
        replace_composite(name, functools.partial(_transform, name))
