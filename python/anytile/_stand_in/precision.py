"""Where CUDA's kernels compute 16-bit tensors in f32 and the CPU's do not, the stand-in widens them."""

import functools
from typing import Any

import torch

from anytile._stand_in.internals import Function

_NARROW = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}

# They sum in the tensor's own type on a CPU, or are very slow there.
_SUMS = (
    *("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv"),
    *("convolution", "convolution_backward", "embedding_dense_backward"),
)
# These may take f32 statistics beside narrow values.
_NORMS = ("native_layer_norm", "native_layer_norm_backward")

WITH_OUTPUT_TYPE = {f"aten::{name}.dtype" for name in ("mm", "bmm", "addmm", "baddbmm")}
"""Matmuls whose last positional argument is the type of their result. Only CUDA has them."""


def as_on_gpu(operator: Any, *, writes: bool) -> Function:
    name = operator.name().removeprefix("aten::")
    if operator.name() in WITH_OUTPUT_TYPE:
        return functools.partial(_with_output_type, operator.overloadpacket.default)
    if writes:
        return operator  # type: ignore[no-any-return]
    if name in _NORMS:
        return functools.partial(_layer_norm, operator)
    return functools.partial(_widened if name in _SUMS else _widened_if_missing, operator)


def _convert(value: Any, types: dict[Any, Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_convert(each, types) for each in value)
    return value.to(types[value.dtype]) if isinstance(value, torch.Tensor) and value.dtype in types else value


def _narrow_type(args: tuple[Any, ...]) -> Any:
    """None if the types are mixed, which the CPU's kernel then reports."""
    tensors = [each for each in args if isinstance(each, torch.Tensor)]
    types = {each.dtype for each in tensors if each.is_floating_point() or each.is_complex()}
    return types.pop() if len(types) == 1 and types <= _NARROW.keys() else None


def _widened(operator: Any, *args: Any, **kwargs: Any) -> Any:
    if (narrow := _narrow_type(args)) is None:
        return operator(*args, **kwargs)
    back = {_NARROW[narrow]: narrow} | ({torch.complex64: torch.complex32} if narrow == torch.float16 else {})
    return _convert(operator(*_convert(args, _NARROW), **kwargs), back)


def _widened_if_missing(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return operator(*args, **kwargs)
    except RuntimeError as error:
        is_missing = "not implemented for" in str(error) or "Unsupported dtype" in str(error)
        # CUDA has no 16-bit linear algebra either.
        if not is_missing or _narrow_type(args) is None or "linalg" in operator.name() or kwargs.get("dtype"):
            raise
    return _widened(operator, *args, **kwargs)


def _layer_norm(operator: Any, first: Any, *args: Any) -> Any:
    results = operator(*_convert((first, *args), _NARROW))
    # The forward pass keeps its mean and deviation in f32.
    narrowed = len(results) if operator.name().endswith("backward") else 1
    return (
        *(each if each is None else each.to(first.dtype) for each in results[:narrowed]),
        *results[narrowed:],
    )


def _with_output_type(matmul: Any, *args: Any, **kwargs: Any) -> Any:
    *tensors, dtype = args
    return matmul(*_convert(tensors, _NARROW), **kwargs).to(dtype)
