"""Plain cuTile kernels. Nothing here knows about anytile."""

import math
from typing import TypeAlias

import cuda.tile as ct

Size: TypeAlias = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
LOG2_E = math.log2(math.e)


@ct.kernel
def vector_add(a: ct.Array, b: ct.Array, c: ct.Array, tile: Size) -> None:
    index = (ct.bid(0),)
    ct.store(c, index, ct.load(a, index, (tile,)) + ct.load(b, index, (tile,)))


@ct.kernel
def vector_add_gather(a: ct.Array, b: ct.Array, c: ct.Array, tile: Size) -> None:
    at = ct.bid(0) * tile + ct.arange(tile, dtype=ct.int32)
    ct.scatter(c, at, ct.gather(a, at) + ct.gather(b, at))


@ct.kernel
def matrix_add_gather(a: ct.Array, b: ct.Array, c: ct.Array, tile_rows: Size, tile_columns: Size) -> None:
    rows = ct.bid(0) * tile_rows + ct.arange(tile_rows, dtype=ct.int32)
    columns = ct.bid(1) * tile_columns + ct.arange(tile_columns, dtype=ct.int32)
    at = (rows[:, None], columns[None, :])
    ct.scatter(c, at, ct.gather(a, at) + ct.gather(b, at))


@ct.kernel
def matmul(a: ct.Array, b: ct.Array, c: ct.Array, tm: Size, tn: Size, tk: Size) -> None:
    """c = a @ b, on a two-dimensional grid."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(a, 1, (tm, tk))):
        left = ct.load(a, (i, k), (tm, tk), padding_mode=ZERO)
        right = ct.load(b, (k, j), (tk, tn), padding_mode=ZERO)
        total = ct.mma(left, right, total)
    ct.store(c, (i, j), total.astype(c.dtype))


@ct.kernel
def matmul_grouped_order(a: ct.Array, b: ct.Array, c: ct.Array, tm: Size, tn: Size, tk: Size) -> None:
    """c = a @ b, on a one-dimensional grid with grouped rasterisation, in groups of 16 tile rows."""
    blocks_in_group = 16 * ct.cdiv(c.shape[1], tn)
    first_row = ct.bid(0) // blocks_in_group * 16
    height = min(ct.cdiv(c.shape[0], tm) - first_row, 16)
    within = ct.bid(0) % blocks_in_group
    i, j = first_row + within % height, within // height
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(a, 1, (tm, tk))):
        left = ct.load(a, (i, k), (tm, tk), padding_mode=ZERO)
        right = ct.load(b, (k, j), (tk, tn), padding_mode=ZERO).astype(a.dtype)
        total = ct.mma(left, right, total)
    ct.store(c, (i, j), total.astype(c.dtype))


@ct.kernel
def matmul_transposed(a: ct.Array, b: ct.Array, c: ct.Array, tm: Size, tn: Size, tk: Size) -> None:
    """c = a @ b.T"""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(a, 1, (tm, tk))):
        left = ct.load(a, (i, k), (tm, tk), padding_mode=ZERO)
        right = ct.load(b, (j, k), (tn, tk), padding_mode=ZERO)
        total = ct.mma(left, ct.transpose(right), total)
    ct.store(c, (i, j), total.astype(c.dtype))


@ct.kernel
def softmax(x: ct.Array, y: ct.Array, tile_rows: Size, tile_columns: Size) -> None:
    """Along rows of at most tile_columns elements."""
    index = (ct.bid(0), 0)
    rows = ct.load(x, index, (tile_rows, tile_columns), padding_mode=ct.PaddingMode.NEG_INF).astype(
        ct.float32
    )
    weights = ct.exp(rows - ct.max(rows, 1, keepdims=True))
    ct.store(y, index, (weights / ct.sum(weights, 1, keepdims=True)).astype(y.dtype))


@ct.kernel
def layer_norm(x: ct.Array, weight: ct.Array, bias: ct.Array, y: ct.Array, tile_columns: Size) -> None:
    """Along rows of at most tile_columns elements."""
    index, tile = (ct.bid(0), 0), (1, tile_columns)
    row = ct.load(x, index, tile, padding_mode=ZERO).astype(ct.float32)
    is_inside = ct.arange(tile_columns, dtype=ct.int32) < x.shape[1]
    centred = ct.where(is_inside, row - ct.sum(row) / x.shape[1], 0)
    normal = centred * ct.rsqrt(ct.sum(centred * centred) / x.shape[1] + 1e-5)
    scaled = normal * ct.load(weight, (0,), (tile_columns,)) + ct.load(bias, (0,), (tile_columns,))
    ct.store(y, index, scaled.astype(y.dtype))


@ct.kernel
def rms_norm(x: ct.Array, weight: ct.Array, y: ct.Array, tile_columns: Size) -> None:
    index = (ct.bid(0), 0)
    row = ct.load(x, index, (1, tile_columns), padding_mode=ZERO).astype(ct.float32)
    normal = row * ct.rsqrt(ct.sum(row * row) / x.shape[1] + 1e-5)
    ct.store(y, index, (normal * ct.load(weight, (0,), (tile_columns,))).astype(y.dtype))


@ct.kernel
def row_cumsum(x: ct.Array, y: ct.Array, tile_columns: Size) -> None:
    index = (ct.bid(0), 0)
    ct.store(y, index, ct.cumsum(ct.load(x, index, (1, tile_columns), padding_mode=ZERO), 1))


@ct.kernel
def transpose(x: ct.Array, y: ct.Array, tile_rows: Size, tile_columns: Size) -> None:
    i, j = ct.bid(0), ct.bid(1)
    ct.store(y, (j, i), ct.load(x, (i, j), (tile_rows, tile_columns)).transpose())


@ct.kernel
def matmul_low_precision(
    a: ct.Array, b: ct.Array, c: ct.Array, fast: ct.Constant[bool], tm: Size, tn: Size, tk: Size
) -> None:
    """c = a @ b, with f32 operands rounded to tf32. With `fast`, FP8 tensor cores do all the accumulation."""
    i, j = ct.bid(0), ct.bid(1)
    operand_type = ct.tfloat32 if a.dtype == ct.float32 else a.dtype
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(a, 1, (tm, tk))):
        left = ct.load(a, (i, k), (tm, tk), padding_mode=ZERO).astype(operand_type)
        right = ct.load(b, (k, j), (tk, tn), padding_mode=ZERO).astype(operand_type)
        total = ct.mma(left, right, total, use_fast_acc=fast)
    ct.store(c, (i, j), total.astype(c.dtype))


@ct.kernel
def attention(
    q: ct.Array,
    k: ct.Array,
    v: ct.Array,
    out: ct.Array,
    features: Size,
    causal: ct.Constant[bool],
    tm: Size,
    tn: Size,
) -> None:
    """On arrays of [head, position, feature], with a tile block for each tm queries of each head."""
    i, head = ct.bid(0), ct.bid(1)
    scale = LOG2_E * features**-0.5
    queries = ct.load(q, (head, i, 0), (1, tm, features), padding_mode=ZERO).reshape((tm, features))
    largest = ct.full((tm, 1), -math.inf, ct.float32)
    weight = ct.zeros((tm, 1), ct.float32)
    total = ct.zeros((tm, features), ct.float32)
    end = min((i + 1) * tm, k.shape[1]) if causal else k.shape[1]
    for j in range(ct.cdiv(end, tn)):
        keys = ct.load(k, (head, j, 0), (1, tn, features), padding_mode=ZERO).reshape((tn, features))
        scores = ct.mma(queries, keys.transpose(), ct.zeros((tm, tn), ct.float32))
        if (j + 1) * tn > (min(i * tm, end) if causal else end):
            last = i * tm + ct.arange(tm, dtype=ct.int32)[:, None] if causal else end
            is_seen = ct.arange(tn, dtype=ct.int32)[None, :] <= ct.minimum(last, end - 1) - j * tn
            scores = ct.where(is_seen, scores, -math.inf)
        new_largest = ct.maximum(largest, ct.max(scores, 1, keepdims=True) * scale)
        weights = ct.exp2(scores * scale - new_largest, flush_to_zero=True)
        decay = ct.exp2(largest - new_largest, flush_to_zero=True)
        weight = weight * decay + ct.sum(weights, 1, keepdims=True)
        values = ct.load(v, (head, j, 0), (1, tn, features), padding_mode=ZERO).reshape((tn, features))
        total = ct.mma(weights.astype(v.dtype), values, total * decay)
        largest = new_largest
    ct.store(out, (head, i, 0), (total * (1 / weight)).astype(out.dtype).reshape((1, tm, features)))
