"""Plain cuTile kernels. Nothing here knows about anytile."""

from typing import TypeAlias

import cuda.tile as ct

Size: TypeAlias = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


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
def matmul_banded(a: ct.Array, b: ct.Array, c: ct.Array, tm: Size, tn: Size, tk: Size) -> None:
    """c = a @ b, on a one-dimensional grid whose blocks go down bands of 16 tile rows."""
    blocks_in_band = 16 * ct.cdiv(c.shape[1], tn)
    first_row = ct.bid(0) // blocks_in_band * 16
    height = min(ct.cdiv(c.shape[0], tm) - first_row, 16)
    within = ct.bid(0) % blocks_in_band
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
