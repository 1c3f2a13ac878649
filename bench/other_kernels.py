"""Kernels that the compiler was not tuned for, to see that its speed carries over."""

import math

import cuda.tile as ct

from kernels import LOG2_E, ZERO, Size


@ct.kernel
def linear_with_residual(
    x: ct.Array, w: ct.Array, bias: ct.Array, residual: ct.Array, out: ct.Array, tm: Size, tn: Size, tk: Size
) -> None:
    """out = relu(x @ w.T + bias) + residual"""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(x, 1, (tm, tk))):
        right = ct.load(w, (j, k), (tn, tk), padding_mode=ZERO)
        total = ct.mma(ct.load(x, (i, k), (tm, tk), padding_mode=ZERO), right.transpose(), total)
    active = ct.maximum(total + ct.load(bias, (j,), (tn,))[None, :], 0)
    ct.store(out, (i, j), (active + ct.load(residual, (i, j), (tm, tn))).astype(out.dtype))


@ct.kernel
def gated_linear(x: ct.Array, w: ct.Array, v: ct.Array, out: ct.Array, tm: Size, tn: Size, tk: Size) -> None:
    """out = silu(x @ w) * (x @ v)"""
    i, j = ct.bid(0), ct.bid(1)
    gate, value = ct.zeros((tm, tn), ct.float32), ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(x, 1, (tm, tk))):
        left = ct.load(x, (i, k), (tm, tk), padding_mode=ZERO)
        gate = ct.mma(left, ct.load(w, (k, j), (tk, tn), padding_mode=ZERO), gate)
        value = ct.mma(left, ct.load(v, (k, j), (tk, tn), padding_mode=ZERO), value)
    ct.store(out, (i, j), (gate / (1 + ct.exp(-gate)) * value).astype(out.dtype))


@ct.kernel
def grouped_matmul(
    x: ct.Array, experts: ct.Array, expert_of_rows: ct.Array, out: ct.Array, tm: Size, tn: Size, tk: Size
) -> None:
    """Each 128 rows of x are multiplied by the matrix of their own expert."""
    i, j = ct.bid(0), ct.bid(1)
    expert = ct.load(expert_of_rows, (i * tm // 128,), ())
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(x, 1, (tm, tk))):
        right = ct.load(experts, (expert, k, j), (1, tk, tn), padding_mode=ZERO).reshape((tk, tn))
        total = ct.mma(ct.load(x, (i, k), (tm, tk), padding_mode=ZERO), right, total)
    ct.store(out, (i, j), total.astype(out.dtype))


@ct.kernel
def windowed_attention(
    q: ct.Array, k: ct.Array, v: ct.Array, out: ct.Array, window: int, features: Size, tm: Size, tn: Size
) -> None:
    """Each query sees itself and the window - 1 keys before it."""
    i, head = ct.bid(0), ct.bid(1)
    scale = LOG2_E * features**-0.5
    queries = ct.load(q, (head, i, 0), (1, tm, features)).reshape((tm, features))
    largest, weight = ct.full((tm, 1), -1e30, ct.float32), ct.zeros((tm, 1), ct.float32)
    total = ct.zeros((tm, features), ct.float32)
    for j in range(max(i * tm - window + 1, 0) // tn, ct.cdiv((i + 1) * tm, tn)):
        keys = ct.load(k, (head, j, 0), (1, tn, features)).reshape((tn, features))
        scores = ct.mma(queries, keys.transpose(), ct.zeros((tm, tn), ct.float32))
        if (j + 1) * tn > i * tm or j * tn <= (i + 1) * tm - window:
            rows, columns = ct.arange(tm, dtype=ct.int32)[:, None], ct.arange(tn, dtype=ct.int32)[None, :]
            distance = i * tm - j * tn + rows - columns
            scores = ct.where((distance >= 0) & (distance < window), scores, -math.inf)
        new_largest = ct.maximum(largest, ct.max(scores, 1, keepdims=True) * scale)
        weights = ct.exp2(scores * scale - new_largest, flush_to_zero=True)
        decay = ct.exp2(largest - new_largest, flush_to_zero=True)
        weight = weight * decay + ct.sum(weights, 1, keepdims=True)
        values = ct.load(v, (head, j, 0), (1, tn, features)).reshape((tn, features))
        total = ct.mma(weights.astype(v.dtype), values, total * decay)
        largest = new_largest
    ct.store(out, (head, i, 0), (total / weight).astype(out.dtype).reshape((1, tm, features)))
