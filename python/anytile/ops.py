"""A library of kernels, for any shape and strides. docs/ops.md has the details.

Each function returns the kind of array that it was given, or writes to `out` and returns that. It runs where
its arrays are, unless ANYTILE_BACKEND names a backend, and on the current stream of their library.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from anytile import _arrays
from anytile._core import Error, watcher_of
from anytile._core import ops as _kernels
from anytile._quantized import Quantized as Quantized
from anytile._quantized import allocate_quantized as _allocate_quantized
from anytile._quantized import native_arguments as _native_arguments

Array: TypeAlias = Any
_Pair: TypeAlias = int | tuple[int, int]
_Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"]


_ONLY_AUTOGRAD = 3
"""What `watcher_of` gives when a gradient is needed, and nothing else is watching."""


def _call(name: str, *args: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch and (watcher := torch.compiler.is_compiling() or watcher_of(args)):
        import anytile.torch._operators as operators

        return (operators.call_with_gradient if watcher == _ONLY_AUTOGRAD else operators.call)(name, args)
    return getattr(_kernels, name)(*args)


def _pair(value: Any) -> Any:
    return value if getattr(value, "ndim", isinstance(value, Sequence)) else (value, value)


def add(a: Array, b: Array, *, out: Array = None) -> Array:
    """As the other arithmetic, it takes two arrays of one type that broadcast, or an array and a number."""
    return _call("add", a, b, out)


def subtract(a: Array, b: Array, *, out: Array = None) -> Array:
    return _call("subtract", a, b, out)


def multiply(a: Array, b: Array, *, out: Array = None) -> Array:
    return _call("multiply", a, b, out)


def divide(a: Array, b: Array, *, out: Array = None) -> Array:
    return _call("divide", a, b, out)


def maximum(a: Array, b: Array, *, out: Array = None) -> Array:
    return _call("maximum", a, b, out)


def minimum(a: Array, b: Array, *, out: Array = None) -> Array:
    return _call("minimum", a, b, out)


def relu(x: Array, *, out: Array = None) -> Array:
    return _call("activate", x, out, "relu")


def gelu(x: Array, *, approximate: Literal["none", "tanh"] = "none", out: Array = None) -> Array:
    if approximate not in ("none", "tanh"):
        raise Error(f"gelu: approximate is {approximate!r}; give 'none' or 'tanh'")
    return _call("activate", x, out, "gelu" if approximate == "none" else "gelu_tanh")


def silu(x: Array, *, out: Array = None) -> Array:
    return _call("activate", x, out, "silu")


def swiglu(gate: Array, up: Array, *, out: Array = None) -> Array:
    """silu(gate) * up"""
    return _call("swiglu", gate, up, out)


def copy(x: Array, *, out: Array = None) -> Array:
    """It broadcasts to the shape of `out`, and converts to its type."""
    if not (_arrays.is_complex(x) or _arrays.is_complex(out)):
        return _call("copy", x, out)
    if out is None:
        return _arrays.as_complex(_call("copy", _arrays.as_pairs(x), None))
    parts = _parts_to_write("copy", out)
    if _arrays.is_complex(x):
        _call("copy", _arrays.as_pairs(x), parts)
    else:
        _call("copy", x, parts[..., 0])
        parts[..., 1] = 0
    return out


def _parts_to_write(name: str, out: Array) -> Array:
    if not _arrays.is_complex(out):
        raise Error(f"{name}: x is complex, so out must be; pass x.real to drop the imaginary part")
    if hasattr(out, "is_conj") and out.is_conj():
        raise Error(f"{name}: out is a lazily conjugated view; pass a plain tensor")
    return _arrays.as_pairs(out)


def transpose(x: Array, axis0: int = -2, axis1: int = -1, *, out: Array = None) -> Array:
    """A copy with two axes swapped."""
    if not _arrays.is_complex(x):
        return _call("transpose", x, out, axis0, axis1)
    for axis in (axis0, axis1):
        if not -x.ndim <= axis < x.ndim:
            raise Error(f"transpose: x has no axis {axis} (x is {x.dtype} {list(x.shape)})")
    parts = None if out is None else _parts_to_write("transpose", out)
    parts = _call("transpose", _arrays.as_pairs(x), parts, axis0 % x.ndim, axis1 % x.ndim)
    return _arrays.as_complex(parts) if out is None else out


def sum(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _call("sum", x, out, axis, keepdims)


def mean(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _call("mean", x, out, axis, keepdims)


def max(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _call("max", x, out, axis, keepdims)


def min(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _call("min", x, out, axis, keepdims)


def argmax(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    """The index of the first maximum, or of the first NaN."""
    return _call("argmax", _detached(x), out, axis, keepdims)


def argmin(x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array = None) -> Array:
    return _call("argmin", _detached(x), out, axis, keepdims)


def _detached(x: Array) -> Array:
    return x.detach() if hasattr(x, "detach") else x


def cumsum(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    return _call("cumsum", x, out, axis)


def softmax(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    return _call("softmax", x, out, axis)


def layer_norm(
    x: Array, weight: Array = None, bias: Array = None, *, eps: float = 1e-5, out: Array = None
) -> Array:
    """Along the last axis."""
    return _call("layer_norm", x, weight, bias, out, eps)


def rms_norm(x: Array, weight: Array = None, *, eps: float = 1e-5, out: Array = None) -> Array:
    """Along the last axis."""
    return _call("rms_norm", x, weight, out, eps)


def add_rms_norm(
    x: Array, residual: Array, weight: Array = None, *, eps: float = 1e-5
) -> tuple[Array, Array]:
    """The RMS norm of `x + residual`, and that sum."""
    normal, total = _call("add_rms_norm", x, residual, weight, None, None, eps)
    return normal, total


def cross_entropy(logits: Array, targets: Array, *, ignore_index: int = -100, out: Array = None) -> Array:
    """The loss of each row of `logits`, whose last axis is the classes; 0 where the target is ignored."""
    return _call("cross_entropy", logits, targets, out, ignore_index)


def linear_cross_entropy(x: Array, weight: Array, targets: Array, *, ignore_index: int = -100) -> Array:
    """`cross_entropy(x @ weight.T, targets)`, which never holds all the logits."""
    shape = getattr(targets, "shape", ())
    if len(shape) == 1 or getattr(x, "shape", ())[:-1] != shape:
        return _call("linear_cross_entropy", x, weight, targets, None, ignore_index, None)
    rows = math.prod(shape)
    losses = linear_cross_entropy(
        x.reshape(rows, x.shape[-1]), weight, targets.reshape(rows), ignore_index=ignore_index
    )
    return losses.reshape(shape)


def sample(
    logits: Array,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: Array = None,
    out: Array = None,
) -> Array:
    """Draws a class for each row, from the `top_k` likeliest, and of those the fewest that reach `top_p`.

    `seed` is an integer, or an array of one.
    """
    return _call(
        "sample", _detached(logits), _arrays.as_seed(logits, seed), out, temperature, top_k or 0, top_p
    )


def embedding(table: Array, indices: Array, *, out: Array = None) -> Array:
    """table[indices]"""
    return _call("embedding", table, indices, out)


def rotary(x: Array, cos: Array, sin: Array, *, interleaved: bool = False, out: Array = None) -> Array:
    """Rotates pairs of features by the angle of cos[..., i]: feature i of each half, or two neighbours."""
    return _call("rotary", x, cos, sin, out, interleaved)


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
    """activation(a @ b * scale_a * scale_b + bias). FP8 operands give bfloat16, unless `out` is given.

    `b` may be the `.T` of what `quantize_weight` gives, and if that is of FP8, `a` may be what it gives.
    """
    if not isinstance(b, Quantized) and not isinstance(a, Quantized):
        return _call("matmul", a, b, out, bias, activation, scale_a, scale_b)
    if not (isinstance(b, Quantized) and b.is_transposed) or scale_a is not None or scale_b is not None:
        raise Error("matmul: quantised weights w go in as matmul(x, w.T), with no other scales")
    if isinstance(a, Quantized):
        if (a.group, a.rows_in_group, a.is_transposed) != (b.group, 1, False) or a.zero_points is not None:
            raise Error(f"matmul: a quantised a must be of FP8, in the weights' groups of {b.group} columns")
        a, scale_a = a.codes, a.scales
    if getattr(a, "shape", ())[-1:] not in ((), (b.columns,)):
        raise Error(f"matmul: a has {a.shape[-1]} columns, and the quantised b has {b.columns} rows")
    return _call("quantized_matmul", a, *_native_arguments(b), out, bias, activation, scale_a)


def grouped_matmul(a: Array, b: Array, cumulative_lengths: Array, *, out: Array = None) -> Array:
    """Multiplies the rows of `a` from `cumulative_lengths[g]` up to the next by `b[g]`."""
    return _call("grouped_matmul", a, b, cumulative_lengths, out)


def quantize_weight(
    weight: Array,
    kind: Literal["int4", "int8", "fp8"],
    *,
    group: _Pair | None = 128,
    zero_points: bool = False,
) -> Quantized:
    """Quantises and packs a matrix of [output, input], as a linear layer stores it.

    One scale serves `group` inputs, or a block of (outputs, inputs), or with None a whole row.
    """
    result = _allocate_quantized(weight, kind, group, zero_points)
    _call("quantize_groups", _detached(weight), *_native_arguments(result))
    return result


def dequantize(weight: Quantized, *, out: Array = None) -> Array:
    """The matrix that `weight` stands for, by default in the type of its scales."""
    if not isinstance(weight, Quantized):
        raise Error(f"dequantize: weight is a {type(weight).__name__}; pass what quantize_weight gives")
    if out is None:
        out = _arrays.empty(weight.scales, list(weight.shape), _arrays.type_name(weight.scales))
    elif tuple(out.shape) != weight.shape:
        raise Error(f"dequantize: out must have the shape {list(weight.shape)}")
    _call("dequantize", *_native_arguments(weight), out.T if weight.is_transposed else out)
    return out


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    *,
    scale: float | None = None,
    lengths: Array = None,
    query_lengths: Array = None,
    mask: Array = None,
    cumulative_lengths: Array = None,
    key_cumulative_lengths: Array = None,
    window: int | None = None,
    soft_cap: float | None = None,
    dropout: float = 0.0,
    seed: Array = None,
    page_table: Array = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    out: Array = None,
) -> Array:
    """On [batch, head, position, feature]. `k` and `v` may have a fraction of the heads of `q`.

    With `causal`, the last query sees all keys, and each one before it one fewer.
    docs/attention.md has the other options.
    """
    if window == 0 or soft_cap == 0:
        raise Error("attention: a window or a soft cap must be positive; for none, pass None")
    sequences = lengths, query_lengths, mask, cumulative_lengths, key_cumulative_lengths
    weights = window or 0, soft_cap or 0.0, dropout, _arrays.as_seed(q, seed) if dropout else None
    return _call(
        "attention", q, k, v, out, None, causal, scale, *sequences, *weights, page_table, k_scale, v_scale
    )


def append_to_cache(
    cache: Array, x: Array, page_table: Array, lengths: Array, *, counts: Array = None, scale: float = 1.0
) -> None:
    """Writes `x / scale`, of [batch, head, position, feature], to the ends of the sequences of a paged cache.

    `lengths` already count the new positions, which are all of `x`, or the first `counts`.
    """
    _call("append_to_cache", cache, x, page_table, lengths, counts, scale)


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
    return _call("conv2d", x, weight, bias, out, _pair(stride), _pair(padding), _pair(dilation), groups)


def max_pool2d(
    x: Array, size: _Pair, *, stride: _Pair | None = None, padding: _Pair = 0, out: Array = None
) -> Array:
    """The stride is by default the size."""
    return _call("max_pool2d", x, out, _pair(size), _pair(size if stride is None else stride), _pair(padding))


def avg_pool2d(
    x: Array, size: _Pair, *, stride: _Pair | None = None, padding: _Pair = 0, out: Array = None
) -> Array:
    """The padding counts as zeros."""
    return _call("avg_pool2d", x, out, _pair(size), _pair(size if stride is None else stride), _pair(padding))


def fft(x: Array, *, inverse: bool = False) -> Array:
    """Along the last axis of a complex or real array, whose length is a power of two."""
    if not hasattr(x, "dtype"):
        raise Error(f"fft: x is a {type(x).__name__}; pass a NumPy, PyTorch or CuPy array")
    return _arrays.as_complex(_call("fft", _arrays.as_pairs(x), None, inverse))


def random_bits(out: Array, seed: int, offset: int = 0) -> Array:
    """Fills an array of uint32. Element i depends on nothing but `seed` and `offset + i`."""
    return _call("random_bits", out, seed, offset)


def uniform(out: Array, seed: int, offset: int = 0) -> Array:
    """Fills an array with numbers from 0 up to 1."""
    return _call("uniform", out, seed, offset)


def normal(out: Array, seed: int, offset: int = 0) -> Array:
    return _call("normal", out, seed, offset)


def quantize(
    x: Array, *, out: Array = None, transposed: Array = None, history: Array = None, seen: Array = None
) -> Array:
    """Writes the matrix `x / scale` in FP8 to `out`, `transposed` or both, and returns the scale.

    The scale takes the largest number of `history` to the type's limit, or with no history or one of zeros,
    the largest magnitude in `x`. `seen`, a float32 without axes, gets that magnitude.
    """
    scale = _arrays.empty(x, [], "float32")
    _call("quantize", x, out, transposed, scale, history, seen)
    return scale
