"""The Triton kernels that anytile is compared with."""

import triton
import triton.language as tl


@triton.jit
def add(a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.tensor, tile: tl.constexpr) -> None:
    at = tl.program_id(0) * tile + tl.arange(0, tile)
    tl.store(c + at, tl.load(a + at, at < size) + tl.load(b + at, at < size), at < size)


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, length: tl.tensor, tile: tl.constexpr) -> None:
    columns = tl.arange(0, tile)
    at = tl.program_id(0) * length + columns
    row = tl.load(x + at, columns < length, -float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights), columns < length)


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tm: tl.constexpr,
    tn: tl.constexpr,
    tk: tl.constexpr,
) -> None:
    """On tensor descriptors, rasterised in groups of 8 tile rows. A smaller grid makes it persistent."""
    rows, columns = tl.cdiv(m, tm), tl.cdiv(n, tn)
    for block in tl.range(tl.program_id(0), rows * columns, tl.num_programs(0)):
        i, j = tl.swizzle2d(block // columns, block % columns, rows, columns, 8)
        total = tl.zeros((tm, tn), tl.float32)
        for k_start in range(0, k, tk):
            total = tl.dot(a.load([i * tm, k_start]), b.load([k_start, j * tn]), total)
        c.store([i * tm, j * tn], total.to(tl.bfloat16))


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    features: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """On tensor descriptors of [head * position, feature]."""
    first = tl.program_id(1) * length
    queries = q.load([first + tl.program_id(0) * tile, 0])
    largest = tl.full((tile,), -float("inf"), tl.float32)
    weight = tl.zeros((tile,), tl.float32)
    total = tl.zeros((tile, features), tl.float32)
    for j in range(first, first + length, tile):
        scores = tl.dot(queries, k.load([j, 0]).T)
        new_largest = tl.maximum(largest, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - new_largest[:, None]), tl.exp2(largest - new_largest)
        weight = weight * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.bfloat16), v.load([j, 0]), total * decay[:, None])
        largest = new_largest
    out.store([first + tl.program_id(0) * tile, 0], (total / weight[:, None]).to(tl.bfloat16))


@triton.jit
def pointer_matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tm: tl.constexpr,
    tn: tl.constexpr,
    tk: tl.constexpr,
) -> None:
    """In the manner of Triton's tutorial: grouped tiles, rows that wrap round, and pointers that advance."""
    group, place = tl.program_id(0) // (8 * tl.cdiv(n, tn)), tl.program_id(0) % (8 * tl.cdiv(n, tn))
    height = min(tl.cdiv(m, tm) - 8 * group, 8)
    rows = (8 * group + place % height) * tm + tl.arange(0, tm)[:, None]
    columns, depths = place // height * tn + tl.arange(0, tn), tl.arange(0, tk)
    a, b = a + (rows % m * k + depths), b + (depths[:, None] * n + columns % n)
    total = tl.zeros((tm, tn), tl.float32)
    for done in range(0, k, tk):
        total = tl.dot(tl.load(a, depths < k - done, 0), tl.load(b, depths[:, None] < k - done, 0), total)
        a, b = a + tk, b + tk * n
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))
