"""Other ways to write the same work, each timed on a GPU beside the plainest one. A ratio near 1 is right."""

import argparse
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import cuda.tile as ct
import torch
from method import device_times, random, stream_times

import anytile
import kernels

Results = Iterator[anytile.Result]

M, N, K = 128, 256, 64
SIDE = 4096


def _product(a: ct.Array, b: ct.Array, row: int, column: int) -> ct.Tile:
    total = ct.zeros((M, N), ct.float32)
    for k in range(ct.num_tiles(a, 1, (M, K))):
        total = ct.mma(ct.load(a, (row, k), (M, K)), ct.load(b, (k, column), (K, N)), total)
    return total


@ct.kernel
def segments(a: ct.Array, b: ct.Array, c: ct.Array, starts: ct.Array) -> None:
    """Each segment of the rows is a slice of both A and C."""
    start, stop = ct.load(starts, (ct.bid(2),), ()), ct.load(starts, (ct.bid(2) + 1,), ())
    total = _product(a.slice(0, start, stop), b, ct.bid(0), ct.bid(1))
    ct.store(c.slice(0, start, stop), (ct.bid(0), ct.bid(1)), total.astype(c.dtype))


@ct.kernel
def lists(all_a: list[ct.Array], all_b: list[ct.Array], all_c: list[ct.Array]) -> None:
    c = all_c[ct.bid(2)]
    total = _product(all_a[ct.bid(2)], all_b[ct.bid(2)], ct.bid(0), ct.bid(1))
    ct.store(c, (ct.bid(0), ct.bid(1)), total.astype(c.dtype))


@ct.kernel
def pages(a: ct.Array, b: ct.Array, c: ct.Array, table: ct.Array) -> None:
    """B is stored in pages of 32 rows."""
    total = ct.zeros((M, N), ct.float32)
    for k in range(ct.num_tiles(a, 1, (M, K))):
        first = ct.load(b, (ct.load(table, (2 * k,), ()), ct.bid(1)), (K // 2, N))
        second = ct.load(b, (ct.load(table, (2 * k + 1,), ()), ct.bid(1)), (K // 2, N))
        total = ct.mma(ct.load(a, (ct.bid(0), k), (M, K)), ct.cat((first, second), 0), total)
    ct.store(c, (ct.bid(0), ct.bid(1)), total.astype(c.dtype))


@ct.kernel
def gathered(a: ct.Array, b: ct.Array, c: ct.Array, tokens: ct.Array) -> None:
    rows, total = ct.load(tokens, (ct.bid(0),), (M,)), ct.zeros((M, N), ct.float32)
    for k in range(ct.num_tiles(a, 1, (M, K))):
        left = ct.gather(a, (rows[:, None], k * K + ct.arange(K, dtype=ct.int32)[None, :]))
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (K, N)), total)
    ct.store(c, (ct.bid(0), ct.bid(1)), total.astype(c.dtype))


@ct.kernel
def advancing(a: ct.Array, b: ct.Array, c: ct.Array) -> None:
    rows = ct.bid(0) * M + ct.arange(M, dtype=ct.int32)[:, None]
    columns = ct.bid(1) * N + ct.arange(N, dtype=ct.int32)[None, :]
    ks, total = ct.arange(K, dtype=ct.int32), ct.zeros((M, N), ct.float32)
    for _ in range(ct.cdiv(a.shape[1], K)):
        total = ct.mma(ct.gather(a, (rows, ks[None, :])), ct.gather(b, (ks[:, None], columns)), total)
        ks += K
    ct.scatter(c, (rows, columns), total.astype(c.dtype))


@ct.kernel
def in_quarters(a: ct.Array, b: ct.Array, c: ct.Array) -> None:
    total = _product(a, b, ct.bid(0), ct.bid(1))
    for i in range(4):
        ct.store(c, (ct.bid(0), 4 * ct.bid(1) + i), ct.extract(total, (0, i), (M, N // 4)).astype(c.dtype))


@ct.kernel
def strided_rows(x: ct.Array, y: ct.Array, width: kernels.Size) -> None:
    for row in range(ct.bid(0), x.shape[0], ct.num_blocks(0)):
        values = ct.load(x, (row, 0), (1, width)).astype(ct.float32)
        ct.store(y, (row, 0), (values - ct.max(values)).astype(y.dtype))


@ct.kernel
def bf16_arithmetic(x: ct.Array, y: ct.Array) -> None:
    values = ct.load(x, (ct.bid(0), 0), (1, SIDE))
    ct.store(y, (ct.bid(0), 0), (values * 0.5 + 1) * values - values)


def _measure(
    name: str,
    launch: tuple[Any, ...],
    out: torch.Tensor,
    expected: torch.Tensor,
    peer: tuple[str, Callable[[], object]],
    **work: float,
) -> anytile.Result:
    run = functools.partial(anytile.launch, None, *launch)
    out.fill_(math.nan)
    run()
    assert torch.dist(out.float(), expected) < 2**-6 * expected.norm(), name
    seconds, peer_seconds = (stream_times if peer[0] == "copy" else device_times)(run, peer[1])
    return anytile.Result(name=name, seconds=seconds, peer=peer[0], peer_seconds=peer_seconds, **work)


def matmuls() -> Results:
    a, b, c = (random(SIDE, SIDE) for _ in range(3))
    grid, in_four, product = (SIDE // M, SIDE // N), (SIDE // M // 4, SIDE // N, 4), a.float() @ b.float()
    plain = functools.partial(anytile.launch, None, grid, kernels.matmul, (a, b, c, M, N, K))
    starts = torch.arange(0, SIDE + 1, SIDE // 4, device="cuda").int()
    tokens, table = (torch.randperm(count, device="cuda").int() for count in (SIDE, SIDE // 32))
    paged = torch.empty_like(b)
    paged.view(-1, 32, SIDE)[table] = b.view(-1, 32, SIDE)
    for name, launch, expected in [
        ("Slices of A and C", (in_four, segments, (a, b, c, starts)), product),
        ("Lists of A, B and C", (in_four, lists, (list(a.chunk(4)), [b] * 4, list(c.chunk(4)))), product),
        ("B in pages", (grid, pages, (a, paged, c, table)), product),
        ("Gathered rows of A", (grid, gathered, (a, b, c, tokens)), product[tokens]),
        ("Indices that advance", (grid, advancing, (a, b, c)), product),
        ("Stored in quarters", (grid, in_quarters, (a, b, c)), product),
        ("A tile of 256x256", ((SIDE // N, SIDE // N), kernels.matmul, (a, b, c, N, N, K)), product),
    ]:
        yield _measure(name, launch, c, expected, ("plain", plain), flops=2 * SIDE**3)


def memory_bound() -> Results:
    x, y = (random(8 * SIDE, SIDE) for _ in range(2))
    exact, multiprocessors = x.float(), torch.cuda.get_device_properties().multi_processor_count
    for name, launch, expected in [
        (
            "One block for each SM",
            ((multiprocessors,), strided_rows, (x, y, SIDE)),
            exact - exact.amax(1, True),
        ),
        ("Arithmetic in bf16", ((len(x),), bf16_arithmetic, (x, y)), (exact / 2 + 1) * exact - exact),
    ]:
        yield _measure(name, launch, y, expected, ("copy", lambda: y.copy_(x)), bytes=2 * x.nbytes)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(torch.cuda.get_device_name(), anytile.result_table([*matmuls(), *memory_bound()]), sep="\n")


if __name__ == "__main__":
    main()
