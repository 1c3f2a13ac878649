"""Everyday kernels, written as a user would, with no thought for a CPU."""

import cuda.tile as ct

from kernels import ZERO, Size


@ct.kernel
def polynomial(x: ct.Array, y: ct.Array) -> None:
    v = ct.load(x, (ct.bid(0),), (2048,))
    ct.store(y, (ct.bid(0),), ((v * 0.125 + 0.5) * v + 1.0) * v + 1.0)


@ct.kernel
def advancing_offsets(x: ct.Array, y: ct.Array, share: int, step: int) -> None:
    offsets = ct.bid(0) * share + ct.arange(1024, dtype=ct.int32)
    for _ in range(share // step):
        ct.scatter(y, offsets, ct.gather(x, offsets))
        offsets += step


@ct.kernel
def divided_offsets(x: ct.Array, y: ct.Array, width: int) -> None:
    flat = ct.bid(0) * 1024 + ct.arange(1024, dtype=ct.int32)
    offsets = flat // width * width + flat % width
    ct.scatter(y, offsets, ct.gather(x, offsets))


@ct.kernel
def four_bit_row(x: ct.Array, w: ct.Array, scales: ct.Array, out: ct.Array, tn: Size, group: Size) -> None:
    """One row by `w`, which is uint8[n, k / 2]. A group's bytes hold its first half in their low halves."""
    total = ct.zeros((tn, group // 2), ct.float32)
    for k in range(ct.num_tiles(x, 0, (group,))):
        pairs = ct.load(w, (ct.bid(0), k), (tn, group // 2), padding_mode=ZERO)
        first = ct.load(x, (2 * k,), (group // 2,)).astype(ct.float32)
        second = ct.load(x, (2 * k + 1,), (group // 2,)).astype(ct.float32)
        low, high = (pairs & 15).astype(ct.float32) - 8, (pairs >> 4).astype(ct.float32) - 8
        total += (low * first + high * second) * ct.load(scales, (ct.bid(0), k), (tn, 1)).astype(ct.float32)
    ct.store(out, (ct.bid(0),), ct.sum(total, 1).astype(out.dtype))


@ct.kernel
def blur_by_gathers(image: ct.Array, out: ct.Array, th: Size, tw: Size) -> None:
    """The mean of 5 x 5 pixels, which are zero outside the image."""
    rows = (ct.bid(0) * th + ct.arange(th, dtype=ct.int32))[:, None, None]
    columns = (ct.bid(1) * tw + ct.arange(tw, dtype=ct.int32))[None, :, None]
    channels = ct.arange(4, dtype=ct.int32)[None, None, :]
    total = ct.zeros((th, tw, 4), ct.int32)
    for down in range(-2, 3):
        for across in range(-2, 3):
            total += ct.gather(image, (rows + down, columns + across, channels)).astype(ct.int32)
    ct.store(out, (ct.bid(0), ct.bid(1), 0), (total // 25).astype(ct.uint8))


@ct.kernel
def blur_by_slices(padded: ct.Array, out: ct.Array, th: Size, tw: Size) -> None:
    """The same, of an image with a border of two pixels."""
    total = ct.zeros((th, tw, 4), ct.int32)
    for down in ct.static_iter(range(5)):
        for across in ct.static_iter(range(5)):
            shifted = padded.slice(0, down, down + out.shape[0]).slice(1, across, across + out.shape[1])
            total += ct.load(shifted, (ct.bid(0), ct.bid(1), 0), (th, tw, 4), padding_mode=ZERO).astype(
                ct.int32
            )
    ct.store(out, (ct.bid(0), ct.bid(1), 0), (total // 25).astype(ct.uint8))


@ct.kernel
def unrolled_statements(x: ct.Array, y: ct.Array, count: Size) -> None:
    for i in ct.static_iter(range(count)):
        ct.store(y, (ct.bid(0), i), ct.load(x, (ct.bid(0), i), (16, 64), padding_mode=ZERO) + i)


@ct.kernel
def unrolled_mmas(a: ct.Array, b: ct.Array, c: ct.Array, count: Size) -> None:
    total = ct.zeros((64, 64), ct.float32)
    for k in ct.static_iter(range(count)):
        left = ct.load(a, (ct.bid(0), k), (64, 32), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, 64), padding_mode=ZERO), total)
    ct.store(c, (ct.bid(0), ct.bid(1)), total)


@ct.kernel
def bitonic_sort(x: ct.Array, y: ct.Array, bits: Size) -> None:
    size = 1 << bits
    row, places = ct.load(x, (ct.bid(0),), (size,)), ct.arange(size, dtype=ct.int32)
    for stage in ct.static_iter(range(1, bits + 1)):
        for step in ct.static_iter(range(stage - 1, -1, -1)):
            shape = (size >> (step + 1), 2, 1 << step)
            pairs = row.reshape(shape)
            takes_least = ((places >> stage & 1) == (places >> step & 1)).reshape(shape)
            row = ct.where(
                takes_least, ct.min(pairs, 1, keepdims=True), ct.max(pairs, 1, keepdims=True)
            ).reshape((size,))
    ct.store(y, (ct.bid(0),), row)
