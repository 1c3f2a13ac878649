"""The CPU's tables in docs/performance.md. Every library uses all the processors that this process may."""

import argparse
import functools
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import numpy as np
import threadpoolctl
import torch
from torch.nn import functional

import anytile
import kernels
from anytile import ops

Call = Callable[[], object]
Results = Iterator[anytile.Result]
THREADS = len(os.sched_getaffinity(0))
MATMUL_TILE = (128, 128, 64)


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def launcher(kernel: Any, grid: tuple[int, ...], *args: Any) -> Call:
    return functools.partial(anytile.launch, None, grid, kernel, args, backend="cpu")


def times_of(calls: list[Call], rounds: int, seconds: float) -> list[float]:
    """Each turn starts after a pause, since a library's threads keep spinning for a while after theirs."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times, strict=True):
            time.sleep(0.15)
            samples.append(anytile.benchmark({"": call}, rounds=1, seconds=seconds)[""])
    return [statistics.median(samples) for samples in times]


class Suite:
    def __init__(self, rounds: int, seconds: float) -> None:
        self.times = functools.partial(times_of, rounds=rounds, seconds=seconds)

    def race(
        self,
        name: str,
        ours: Call,
        output: torch.Tensor,
        expected: torch.Tensor,
        peers: dict[str, list[Call]],
        **work: float,
    ) -> Results:
        """A peer that has several ways to do it gets the best."""
        output.fill_(math.nan if output.is_floating_point() else 0)
        ours()
        anytile.assert_close(output, expected)
        seconds, *others = self.times([ours, *(call for calls in peers.values() for call in calls)])
        for peer, calls in peers.items():
            best = min(others.pop(0) for _ in calls)
            yield anytile.Result(name=name, seconds=seconds, peer=peer, peer_seconds=best, **work)

    def matmul(self) -> Results:
        for m, n, k in [(1024, 1024, 1024), (2048, 2048, 2048), (2000, 2056, 2028)]:
            a, b, c = random(m, k), random(k, n), random(m, n)
            peer = functools.partial(np.matmul, a.numpy(), b.numpy(), out=c.numpy())
            yield from self._matmul(f"matmul f32 {m}x{n}x{k}", kernels.matmul, a, b, c, {"OpenBLAS": [peer]})

    def other_matmuls(self, side: int = 2048) -> Results:
        a, b, c = (random(side, side) for _ in range(3))
        for name, kernel, right in [
            ("grouped rasterisation", kernels.matmul_grouped_order, b),
            ("B transposed", kernels.matmul_transposed, b.T),
        ]:
            peer = functools.partial(np.matmul, a.numpy(), right.numpy(), out=c.numpy())
            yield from self._matmul(f"matmul f32, {name}", kernel, a, right, c, {"OpenBLAS": [peer]})

    def bf16(self, side: int = 2048) -> Results:
        a, b, c = (random(side, side, dtype=torch.bfloat16) for _ in range(3))
        ways = _ways_to_multiply_bf16(a, b, c)
        yield from self._matmul(f"matmul bf16 {side}", kernels.matmul, a, b, c, {"PyTorch": ways})

    def _matmul(
        self,
        name: str,
        kernel: Any,
        a: torch.Tensor,
        b: torch.Tensor,
        c: torch.Tensor,
        peers: dict[str, list[Call]],
    ) -> Results:
        rows, columns = (-(-extent // step) for extent, step in zip(c.shape, MATMUL_TILE, strict=False))
        grid = (rows * columns,) if kernel is kernels.matmul_grouped_order else (rows, columns)
        ours = launcher(kernel, grid, a, b.T if kernel is kernels.matmul_transposed else b, c, *MATMUL_TILE)
        yield from self.race(name, ours, c, a.double() @ b.double(), peers, flops=2 * c.numel() * len(b))

    def rows(self, side: int = 4096) -> Results:
        x, y, w, b = random(side, side), random(side, side), random(side), random(side)
        exact, race = x.double(), functools.partial(self.race, bytes=2 * x.nbytes)
        peers: dict[str, list[Call]] = {
            "PyTorch": [lambda: torch.softmax(x, 1, out=y)],
            "NumPy": [lambda: _softmax_in_place(x.numpy(), y.numpy())],
        }
        yield from race(
            "softmax", launcher(kernels.softmax, (side,), x, y, 1, side), y, exact.softmax(1), peers
        )
        ours = launcher(kernels.softmax, (side // 64,), x, y, 64, side)
        yield from race("softmax, 64 rows a tile", ours, y, exact.softmax(1), {"PyTorch": peers["PyTorch"]})
        ours, expected = (
            launcher(kernels.layer_norm, (side,), x, w, b, y, side),
            functional.layer_norm(exact, w.shape),
        )
        peers = {"PyTorch": [lambda: functional.layer_norm(x, w.shape, w, b)]}
        yield from race("layer norm", ours, y, expected * w + b, peers)
        ours, expected = (
            launcher(kernels.rms_norm, (side,), x, w, y, side),
            functional.rms_norm(exact, w.shape, eps=1e-5),
        )
        peers = {"PyTorch": [lambda: functional.rms_norm(x, w.shape, w, 1e-5)]}
        yield from race("RMS norm", ours, y, expected * w, peers)

    def attention(self, heads: int = 16, length: int = 2048, features: int = 64) -> Results:
        q, k, v, out = (random(1, heads, length, features) for _ in range(4))
        for causal in (False, True):
            attend = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
            args = (q[0], k[0], v[0], out[0], features, causal, 128, 128)
            yield from self.race(
                "attention" + ", causal" * causal,
                launcher(kernels.attention, (length // 128, heads), *args),
                out,
                attend(q.double(), k.double(), v.double()),
                {"PyTorch": [functools.partial(attend, q, k, v)]},
                flops=4 * heads * length**2 * features / (1 + causal),
            )

    def memory(self, side: int = 8192) -> Results:
        size = side * side
        source, c = random(2 * size), random(size)
        a, b = source[:size], source[size:]
        with ThreadPoolExecutor(THREADS) as pool:
            for name, kernel in [("add", kernels.vector_add), ("add, gathered", kernels.vector_add_gather)]:
                ours = launcher(kernel, (size // 1024,), a, b, c, 1024)
                yield from self.race(
                    name, ours, c, a + b, copies(pool, source[: 3 * size // 2]), bytes=3 * c.nbytes
                )
            x, y = a.view(side, side), c.view(side, side)
            ours = launcher(kernels.transpose, (side // 64, side // 64), x, y, 64, 64)
            yield from self.race("transpose", ours, y, x.T, copies(pool, a), bytes=2 * c.nbytes)

    def library(self) -> Results:
        """anytile.ops, with its default tiles."""
        for m, n, k in [(1024, 1024, 1024), (2048, 2048, 2048), (2000, 2056, 2028)]:
            a, b, c = random(m, k), random(k, n), random(m, n)
            peers: dict[str, list[Call]] = {
                "OpenBLAS": [functools.partial(np.matmul, a.numpy(), b.numpy(), c.numpy())]
            }
            yield from self._operation(
                f"matmul {m}x{n}x{k}", (a, b), a.double() @ b.double(), peers, flops=2 * m * n * k
            )
        a, b = (random(2048, 2048, dtype=torch.bfloat16) for _ in range(2))
        peers = {"PyTorch": _ways_to_multiply_bf16(a, b, torch.empty_like(a))}
        yield from self._operation("matmul bf16", (a, b), a.double() @ b.double(), peers, flops=2 * 2048**3)

        x, y, w = random(4096, 4096), random(4096, 4096), random(4096)
        cases: list[tuple[str, tuple[torch.Tensor, ...], Callable[..., torch.Tensor]]] = [
            ("softmax", (x,), lambda x: torch.softmax(x, 1, out=y.to(x.dtype))),
            ("layer_norm", (x, w, w), lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
            ("rms_norm", (x, w), lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5)),
            ("attention", tuple(random(3, 1, 16, 2048, 64)), functional.scaled_dot_product_attention),
        ]
        for name, args, peer in cases:
            expected, peers = (
                peer(*(each.double() for each in args)),
                {"PyTorch": [functools.partial(peer, *args)]},
            )
            yield from self._operation(name, args, expected, peers)

        source, row = random(2, 8192, 8192), random(1, 8192)
        a, b = source
        with ThreadPoolExecutor(THREADS) as pool:
            for name, args, expected, moved in [
                ("add", (a, b), a + b, 3),
                ("transpose", (a,), a.T, 2),
                ("matmul, one row by [k, n]", (row, a), row.double() @ a.double(), 1),
                ("matmul, one row by [n, k]", (row, a.T), row.double() @ a.double().T, 1),
            ]:
                peers = copies(pool, source.flatten()[: moved * a.numel() // 2])
                yield from self._operation(name, args, expected, peers, bytes=moved * a.nbytes)

    def _operation(
        self,
        name: str,
        args: tuple[torch.Tensor, ...],
        expected: torch.Tensor,
        peers: dict[str, list[Call]],
        **work: float,
    ) -> Results:
        out = args[0].new_empty(expected.shape)
        ours = functools.partial(getattr(ops, name.split()[0].rstrip(",")), *args, out=out)
        yield from self.race(f"ops.{name}", ours, out, expected, peers, **work)

    def overheads(self) -> Results:
        vector, square, heads = (np.ones(shape, np.float32) for shape in [1024, (128, 128), (1, 128, 64)])
        launch = launcher(kernels.vector_add, (1,), vector, vector, vector.copy(), 1024)
        yield anytile.Result(name="cached launch", seconds=self.times([launch])[0])
        for name, kernel, args in [
            ("matmul", kernels.matmul, (square, square.copy(), square.copy(), *MATMUL_TILE)),
            ("attention", kernels.attention, (*(heads.copy() for _ in range(4)), 64, False, 128, 128)),
        ]:
            seconds = statistics.median(_cold_compile(kernel, args) for _ in range(5))
            yield anytile.Result(name=f"cold compile, {name}", seconds=seconds)


def _ways_to_multiply_bf16(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> list[Call]:
    """Without instructions for bf16, PyTorch is far faster by way of f32."""
    ways: list[Call] = [lambda: c.copy_(a.float() @ b.float())]
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        ways.append(lambda: torch.matmul(a, b, out=c))
    return ways


def copies(pool: ThreadPoolExecutor, source: torch.Tensor) -> dict[str, list[Call]]:
    target = torch.zeros_like(source)
    parts = [np.array_split(x.numpy(), THREADS) for x in (target, source)]
    return {"a copy": [lambda: target.copy_(source), lambda: [*pool.map(np.copyto, *parts)]]}


def _softmax_in_place(x: Any, y: Any) -> None:
    np.exp(np.subtract(x, x.max(1, keepdims=True), out=y), out=y)
    y /= y.sum(1, keepdims=True)


def _cold_compile(kernel: Any, args: tuple[Any, ...]) -> float:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, ANYTILE_CACHE_DIR=folder):
        start = time.perf_counter()
        launcher(kernel.replace_hints(), (1,), *args)()
        return time.perf_counter() - start


def main() -> None:
    groups = ["matmul", "other_matmuls", "bf16", "rows", "attention", "memory", "library", "overheads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each side's turn in a round")
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    print(
        next(device for device in anytile.devices() if device.backend == "cpu"), "PyTorch", torch.__version__
    )
    for pool in threadpoolctl.threadpool_info():
        print("Peer:", *(pool.get(key) for key in ("internal_api", "version", "architecture", "num_threads")))
    suite = Suite(options.rounds, options.seconds)
    print(anytile.result_table(result for group in options.only for result in getattr(suite, group)()))


if __name__ == "__main__":
    main()
