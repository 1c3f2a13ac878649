"""Empty tensors like the results of the library's operations, for PyTorch's tracers.

The kernels check shapes, so these take any.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor


def working_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def arithmetic(a: Tensor | None, b: Tensor | None) -> Tensor:
    tensors = [x for x in (a, b) if x is not None]
    return tensors[0].new_empty(torch.broadcast_shapes(*(x.shape for x in tensors)))


def transposed(x: Tensor, axis0: int, axis1: int) -> Tensor:
    return like(x.transpose(axis0, axis1))


def reduced(x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    gone = range(x.ndim) if axis is None else [axis % x.ndim]
    return x.new_empty([1 if i in gone else n for i, n in enumerate(x.shape) if keepdims or i not in gone])


def running_sums(x: Tensor) -> Tensor:
    return x.new_empty(x.shape, dtype=x.dtype if x.is_floating_point() else torch.int64)


def sums(x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    return running_sums(reduced(x, axis, keepdims))


def places(x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    return x.new_empty(reduced(x, axis, keepdims).shape, dtype=torch.int64)


def entries(table: Tensor, indices: Tensor) -> Tensor:
    return table.new_empty((*indices.shape, *table.shape[1:]))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    pairs = itertools.zip_longest(reversed(a.shape[:-2]), reversed(b.shape[:-2]), fillvalue=1)
    batch = [of_b if of_a == 1 else of_a for of_a, of_b in pairs]
    shape = (*reversed(batch), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return a.new_empty(shape, dtype=torch.bfloat16 if a.dtype.itemsize == 1 else a.dtype)


def by_quantized(a: Tensor, codes: Tensor) -> Tensor:
    return matmul(a, codes.mT)


def drawn(logits: Tensor) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int64)


def convolved(
    x: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    reach = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilation, strict=False)]
    return x.new_empty((*x.shape[:1], *weight.shape[:1], *pooled(x, reach, stride, padding).shape[2:]))


def pooled(x: Tensor, size: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> Tensor:
    axes = zip(x.shape[2:], size, stride, padding, strict=False)
    return x.new_empty((*x.shape[:2], *((n + 2 * pad - reach) // step + 1 for n, reach, step, pad in axes)))


def spectrum(x: Tensor) -> Tensor:
    return x.new_empty((*x.shape[:-1], 2))
