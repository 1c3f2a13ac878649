"""Kernels with MMAs in other shapes than a plain matmul's."""

import cuda.tile as ct

Size = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def some_steps(a, b, c, steps):
    total = ct.full((128, 128), 3, ct.float32)
    for k in range(steps):
        total = ct.mma(
            ct.load(a, (0, k), (128, 64), padding_mode=ZERO),
            ct.load(b, (k, 0), (64, 128), padding_mode=ZERO),
            total,
        )
    ct.store(c, (ct.bid(0), 0), total)


@ct.kernel
def gated(x, w, v, bias, residual, out):
    """Two MMAs that share an operand, and an epilogue."""
    i, j = ct.bid(0), ct.bid(1)
    first, second = ct.zeros((128, 64), ct.float32), ct.zeros((128, 64), ct.float32)
    for k in range(ct.num_tiles(x, 1, (128, 32))):
        left = ct.load(x, (i, k), (128, 32), padding_mode=ZERO)
        first = ct.mma(left, ct.load(w, (k, j), (32, 64), padding_mode=ZERO), first)
        second = ct.mma(left, ct.load(v, (j, k), (64, 32), padding_mode=ZERO).transpose(), second)
    shifted = ct.maximum(first + ct.load(bias, (j,), (64,))[None, :], 0)
    ct.store(out, (i, j), shifted * second + ct.load(residual, (i, j), (128, 64)))


@ct.kernel
def persistent_batch(a, b, lengths, c):
    """Each tile block takes several matrices, each with its own K, and some tile blocks take none."""
    if ct.bid(0) == 1:
        return
    for batch in range(ct.bid(0) // 2, a.shape[0], 2):
        total = ct.zeros((64, 64), ct.float32)
        for k in range(ct.load(lengths, (batch,), ())):
            left = ct.load(a, (batch, 0, k), (1, 64, 32)).reshape((64, 32))
            total = ct.mma(left, ct.load(b, (batch, k, 0), (1, 32, 64)).reshape((32, 64)), total)
        ct.store(c, (batch, 0, 0), total.reshape((1, 64, 64)))


@ct.kernel
def attention(q, k, v, out, tm: Size, tn: Size, features: Size):
    head = ct.bid(1)
    queries = ct.load(q, (head, ct.bid(0), 0), (1, tm, features)).reshape((tm, features))
    largest = ct.full((tm, 1), -float("inf"), ct.float32)
    weight = ct.zeros((tm, 1), ct.float32)
    total = ct.zeros((tm, features), ct.float32)
    for j in range(ct.num_tiles(k, 1, (1, tn, features))):
        keys = ct.load(k, (head, 0, j), (1, features, tn), order=(0, 2, 1)).reshape((features, tn))
        scores = ct.mma(queries, keys, ct.zeros((tm, tn), ct.float32)) * features**-0.5
        new_largest = ct.maximum(largest, ct.max(scores, 1, keepdims=True))
        weights, decay = ct.exp(scores - new_largest), ct.exp(largest - new_largest)
        weight = weight * decay + ct.sum(weights, 1, keepdims=True)
        values = ct.load(v, (head, j, 0), (1, tn, features)).reshape((tn, features))
        total = ct.mma(weights.astype(v.dtype), values, total * decay)
        largest = new_largest
    ct.store(out, (head, ct.bid(0), 0), (total / weight).astype(out.dtype).reshape((1, tm, features)))


@ct.kernel
def tf32(a, b, c):
    total = ct.zeros((64, 64), ct.float32)
    for k in range(ct.num_tiles(a, 1, (64, 32))):
        left = ct.load(a, (0, k), (64, 32), padding_mode=ZERO).astype(ct.tfloat32)
        total = ct.mma(left, ct.load(b, (k, 0), (32, 64), padding_mode=ZERO).astype(ct.tfloat32), total)
    ct.store(c, (0, 0), total)


@ct.kernel
def batch_at_once(a, b, c):
    left, right = ct.load(a, (0, 0, 0), (4, 16, 8)), ct.load(b, (0, 0, 0), (4, 8, 32))
    ct.store(c, (0, 0, 0), ct.mma(left, right, ct.load(c, (0, 0, 0), (4, 16, 32))))


@ct.kernel
def in_the_outputs_type(a, b, c, rows: Size):
    total = ct.zeros((rows, 64), c.dtype)
    for k in range(ct.num_tiles(a, 1, (rows, 64))):
        total = ct.mma(ct.load(a, (0, k), (rows, 64)), ct.load(b, (k, 0), (64, 64)), total)
    ct.store(c, (0, 0), total)


@ct.kernel
def tf32_chain(q, k, v, out):
    """The first MMA's result must change its layout to be an operand of the second."""
    queries, total = ct.load(q, (0, 0), (128, 32)).astype(ct.tfloat32), ct.zeros((128, 32), ct.float32)
    for j in range(ct.num_tiles(k, 1, (32, 32))):
        keys, values = (
            ct.load(k, (0, j), (32, 32)).astype(ct.tfloat32),
            ct.load(v, (j, 0), (32, 32)).astype(ct.tfloat32),
        )
        total = ct.mma(
            ct.mma(queries, keys, ct.zeros((128, 32), ct.float32)).astype(ct.tfloat32), values, total
        )
    ct.store(out, (0, 0), total)


@ct.kernel
def operand_in_registers(q, k, v, out, rows: Size):
    """The A operand is computed once, and stays in registers while much else happens."""
    queries, total = ct.load(q, (0, 0), (rows, 64)) * 2, ct.zeros((rows, 64), ct.float32)
    for j in range(ct.num_tiles(k, 1, (64, 64))):
        scores = ct.mma(
            queries.astype(ct.tfloat32),
            ct.load(k, (0, j), (64, 64)).astype(ct.tfloat32),
            ct.zeros((rows, 64), ct.float32),
        )
        weights = (scores - ct.max(scores, 1, keepdims=True)).astype(ct.int32) & 3
        total = ct.mma(
            weights.astype(ct.float32).astype(ct.tfloat32),
            ct.load(v, (j, 0), (64, 64)).astype(ct.tfloat32),
            total,
        )
    ct.store(out, (0, 0), total)
