"""A library of kernels, for any shape and strides. docs/ops.md has the details.

Each function returns the kind of array that it was given, or writes to `out` and returns that. It runs where
its arrays are, unless ANYTILE_BACKEND names a backend, and on the current stream of their library.
"""

import functools
import sys
from typing import Any, Literal, TypeAlias

from anytile import _arrays, _core
from anytile._core import Error

Array: TypeAlias = Any
_Pair: TypeAlias = int | tuple[int, int]
_Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"]


def _kernel(name: str) -> Any:
    torch = sys.modules.get("torch")
    if not (torch and torch.compiler.is_compiling()):
        return getattr(_core.ops, name)
    from anytile import _operators

    return functools.partial(_operators.call_untraced, name)


def _operators_for(out: Array, first: Array, *others: Array) -> Any:
    """The library's PyTorch operators, if autograd or the compiler must see this call."""
    torch = sys.modules.get("torch")
    if torch is None or out is not None or not isinstance(first, torch.Tensor):
        return None
    if torch.compiler.is_compiling() or (
        torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in (first, *others))
    ):
        from anytile import _operators

        return _operators
    return None


def _pair(value: _Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def add(a: Array, b: Array, *, out: Array = None) -> Array:
    """As the other arithmetic, it takes two arrays of one type that broadcast, or an array and a number."""
    return _kernel("add")(a, b, out)


def subtract(a: Array, b: Array, *, out: Array = None) -> Array:
    return _kernel("subtract")(a, b, out)


def multiply(a: Array, b: Array, *, out: Array = None) -> Array:
    return _kernel("multiply")(a, b, out)


def divide(a: Array, b: Array, *, out: Array = None) -> Array:
    return _kernel("divide")(a, b, out)


def maximum(a: Array, b: Array, *, out: Array = None) -> Array:
    return _kernel("maximum")(a, b, out)


def minimum(a: Array, b: Array, *, out: Array = None) -> Array:
    return _kernel("minimum")(a, b, out)


def _activate(x: Array, activation: _Activation, out: Array) -> Array:
    if operators := _operators_for(out, x):
        return operators.activate(x, activation)
    return _kernel("activate")(x, out, activation)


def relu(x: Array, *, out: Array = None) -> Array:
    return _activate(x, "relu", out)


def gelu(x: Array, *, approximate: Literal["none", "tanh"] = "none", out: Array = None) -> Array:
    if approximate not in ("none", "tanh"):
        raise Error(f"gelu: approximate is {approximate!r}; give 'none' or 'tanh'")
    return _activate(x, "gelu" if approximate == "none" else "gelu_tanh", out)


def silu(x: Array, *, out: Array = None) -> Array:
    return _activate(x, "silu", out)


def copy(x: Array, *, out: Array = None) -> Array:
    """It broadcasts to the shape of `out`, and converts to its type."""
    return _kernel("copy")(x, out)


def transpose(x: Array, axis0: int = -2, axis1: int = -1, *, out: Array = None) -> Array:
    """A copy with two axes swapped."""
    return _kernel("transpose")(x, out, axis0, axis1)


def sum(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _kernel("sum")(x, out, axis, keepdims)


def mean(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _kernel("mean")(x, out, axis, keepdims)


def max(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _kernel("max")(x, out, axis, keepdims)


def min(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _kernel("min")(x, out, axis, keepdims)


def argmax(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    """The place of the first maximum, or of the first NaN."""
    return _kernel("argmax")(_detached(x), out, axis, keepdims)


def argmin(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _kernel("argmin")(_detached(x), out, axis, keepdims)


def _detached(x: Array) -> Array:
    return x.detach() if getattr(x, "requires_grad", False) else x


def cumsum(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    return _kernel("cumsum")(x, out, axis)


def softmax(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    if operators := _operators_for(out, x):
        return operators.softmax(x, axis)
    return _kernel("softmax")(x, out, axis)


def layer_norm(
    x: Array, weight: Array = None, bias: Array = None, *, eps: float = 1e-5, out: Array = None
) -> Array:
    """Along the last axis."""
    if operators := _operators_for(out, x, weight, bias):
        return operators.layer_norm(x, weight, bias, eps)
    return _kernel("layer_norm")(x, weight, bias, out, eps)


def rms_norm(x: Array, weight: Array = None, *, eps: float = 1e-5, out: Array = None) -> Array:
    """Along the last axis."""
    if operators := _operators_for(out, x, weight):
        return operators.rms_norm(x, weight, eps)
    return _kernel("rms_norm")(x, weight, out, eps)


def cross_entropy(logits: Array, targets: Array, *, ignore_index: int = -100, out: Array = None) -> Array:
    """The loss of each row of `logits`, whose last axis is the classes; 0 where the target is ignored."""
    if operators := _operators_for(out, logits):
        return operators.cross_entropy(logits, targets, ignore_index)
    return _kernel("cross_entropy")(logits, targets, out, ignore_index)


def embedding(table: Array, indices: Array, *, out: Array = None) -> Array:
    """table[indices]"""
    return _kernel("embedding")(table, indices, out)


def rotary(x: Array, cos: Array, sin: Array, *, interleaved: bool = False, out: Array = None) -> Array:
    """Turns feature i of each half of the last axis, or each two neighbours, by the angle of cos[..., i]."""
    return _kernel("rotary")(x, cos, sin, out, interleaved)


def matmul(
    a: Array,
    b: Array,
    bias: Array = None,
    *,
    activation: _Activation | None = None,
    scale_a: Array = None,
    scale_b: Array = None,
    out: Array = None,
) -> Array:
    """activation(a @ b * scale_a * scale_b + bias). A product of FP8 is bfloat16, unless `out` is given."""
    if scale_a is None and scale_b is None and (operators := _operators_for(out, a, b, bias)):
        return operators.matmul(a, b, bias, activation)
    return _kernel("matmul")(a, b, out, bias, activation, scale_a, scale_b)


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    *,
    scale: float | None = None,
    lengths: Array = None,
    out: Array = None,
) -> Array:
    """On [batch, head, position, feature]. `k` and `v` may have a fraction of the heads of `q`.

    With `causal`, the last query sees all keys, and each one before it one fewer. `lengths` says for each
    of the batch how many keys of a cache are filled.
    """
    if operators := _operators_for(out, q, k, v):
        return operators.attention(q, k, v, lengths, causal, scale)[0]
    return _kernel("attention")(q, k, v, out, causal, scale, lengths, None)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    stride: _Pair = 1,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    groups: int = 1,
    out: Array = None,
) -> Array:
    """As PyTorch's, on [batch, channel, row, column]."""
    return _kernel("conv2d")(x, weight, bias, out, _pair(stride), _pair(padding), _pair(dilation), groups)


def max_pool2d(
    x: Array, size: _Pair, *, stride: _Pair | None = None, padding: _Pair = 0, out: Array = None
) -> Array:
    """The stride is by default the size."""
    return _kernel("max_pool2d")(
        x, out, _pair(size), _pair(size if stride is None else stride), _pair(padding)
    )


def avg_pool2d(
    x: Array, size: _Pair, *, stride: _Pair | None = None, padding: _Pair = 0, out: Array = None
) -> Array:
    """The padding counts as zeros."""
    return _kernel("avg_pool2d")(
        x, out, _pair(size), _pair(size if stride is None else stride), _pair(padding)
    )


def fft(x: Array, *, inverse: bool = False) -> Array:
    """Along the last axis of a complex or real array, whose length is a power of two."""
    if not hasattr(x, "dtype"):
        raise Error(f"fft: x is a {type(x).__name__}; pass a NumPy, PyTorch or CuPy array")
    return _arrays.as_complex(_kernel("fft")(_arrays.as_pairs(x), None, inverse))


def random_bits(out: Array, seed: int, offset: int = 0) -> Array:
    """Fills an array of uint32. Element i depends on nothing but `seed` and `offset + i`."""
    return _kernel("random_bits")(out, seed, offset)


def uniform(out: Array, seed: int, offset: int = 0) -> Array:
    """Fills an array with numbers from 0 up to 1."""
    return _kernel("uniform")(out, seed, offset)


def normal(out: Array, seed: int, offset: int = 0) -> Array:
    return _kernel("normal")(out, seed, offset)


def quantize(
    x: Array, *, out: Array = None, transposed: Array = None, history: Array = None, seen: Array = None
) -> Array:
    """Writes the matrix `x / scale` in FP8 to `out`, `transposed` or both, and returns the scale.

    The scale takes the largest number of `history` to the type's limit, or with no history or one of zeros,
    the largest magnitude in `x`. `seen`, a float32 without axes, gets that magnitude.
    """
    scale = _arrays.empty(x, [], "float32")
    _kernel("quantize")(x, out, transposed, scale, history, seen)
    return scale
