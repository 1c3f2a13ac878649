"""Matmuls with narrow operands, written as a user would."""

import cuda.tile as ct

from kernels import ZERO, Size

GROUP = 128
"""So many neighbours along K share a scale."""


@ct.kernel
def block_scaled_matmul(
    a: ct.Array, a_scales: ct.Array, b: ct.Array, b_scales: ct.Array, out: ct.Array, tm: Size, tn: Size
) -> None:
    """FP8 by FP8 transposed. Each row of `a` has its own scales, and each GROUP rows of `b` have theirs."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(a, 1, (tm, GROUP))):
        left = ct.load(a, (i, k), (tm, GROUP), padding_mode=ZERO)
        right = ct.load(b, (j, k), (tn, GROUP), padding_mode=ZERO)
        product = ct.mma(left, right.transpose(), ct.zeros((tm, tn), ct.float32))
        of_rows = ct.load(a_scales, (i, k), (tm, 1), padding_mode=ZERO)
        total += product * (of_rows * ct.load(b_scales, (j * tn // GROUP, k), (1, 1)))
    ct.store(out, (i, j), total.astype(out.dtype))


@ct.kernel
def four_bits_in_bytes(
    x: ct.Array, w: ct.Array, scales: ct.Array, out: ct.Array, tm: Size, tn: Size, tk: Size
) -> None:
    """`w` is uint8[n, k / 2], with the even weights in the low halves, and `scales` is [n, k / GROUP]."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(x, 1, (tm, tk))):
        pairs = ct.load(w, (j, k), (tn, tk // 2), padding_mode=ZERO)[:, :, None]
        codes = ct.cat((pairs & 15, pairs >> 4), 2).reshape((tn, tk // GROUP, GROUP))
        scale = ct.load(scales, (j, k), (tn, tk // GROUP), padding_mode=ZERO)
        weights = ((codes.astype(x.dtype) - 8) * scale[:, :, None]).reshape((tn, tk))
        total = ct.mma(ct.load(x, (i, k), (tm, tk), padding_mode=ZERO), weights.transpose(), total)
    ct.store(out, (i, j), total.astype(out.dtype))


@ct.kernel
def four_bits_in_words(
    x: ct.Array, w: ct.Array, scales: ct.Array, out: ct.Array, tm: Size, tn: Size, tk: Size
) -> None:
    """`w` is int32[k / 8, n], as GPTQ packs it, and `scales` is [k / GROUP, n]."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    shifts = 4 * ct.arange(8, dtype=ct.int32)[None, :, None]
    for k in range(ct.num_tiles(x, 1, (tm, tk))):
        words = ct.load(w, (k, j), (tk // 8, tn), padding_mode=ZERO)
        codes = ((words[:, None, :] >> shifts) & 15).reshape((tk // GROUP, GROUP, tn))
        scale = ct.load(scales, (k, j), (tk // GROUP, tn), padding_mode=ZERO)
        weights = ((codes - 8).astype(x.dtype) * scale[:, None, :]).reshape((tk, tn))
        total = ct.mma(ct.load(x, (i, k), (tm, tk), padding_mode=ZERO), weights, total)
    ct.store(out, (i, j), total.astype(out.dtype))


@ct.kernel
def four_bits_in_halves(
    x: ct.Array, w: ct.Array, scales: ct.Array, out: ct.Array, tm: Size, tn: Size, tk: Size
) -> None:
    """As `four_bits_in_bytes`, but the low halves of a group's bytes hold its first half."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(x, 1, (tm, tk))):
        pairs = ct.load(w, (j, k), (tn, tk // 2), padding_mode=ZERO)
        scale = ct.load(scales, (j, k), (tn, 1), padding_mode=ZERO)
        low, high = (pairs & 15).astype(x.dtype), (pairs >> 4).astype(x.dtype)
        first, second = ct.load(x, (i, 2 * k), (tm, tk // 2)), ct.load(x, (i, 2 * k + 1), (tm, tk // 2))
        total = ct.mma(first, ((low - 8) * scale).transpose(), total)
        total = ct.mma(second, ((high - 8) * scale).transpose(), total)
    ct.store(out, (i, j), total.astype(out.dtype))
