"""What it costs to compile a kernel, and to launch one that is compiled, beside Triton."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import triton_kernels
from method import random
from triton.tools.tensor_descriptor import TensorDescriptor

import anytile
import kernels


def cached_launch() -> Iterator[anytile.Result]:
    a, b, c = (random(1024, dtype=torch.float32) for _ in range(3))
    ours, theirs = anytile.benchmark(
        {
            "ours": lambda: anytile.launch(None, (1,), kernels.vector_add, (a, b, c, 1024)),
            "theirs": lambda: triton_kernels.add[(1,)](a, b, c, 1024, 1024),
        }
    ).values()
    yield anytile.Result(name="add, three arrays", seconds=ours, peer="Triton", peer_seconds=theirs)


def cold_compiles() -> Iterator[anytile.Result]:
    """From the Python source to the end of the first launch, with both compilers loaded and no cache."""
    vector, rows, square, heads = random(4096), random(8, 4096), random(512, 512), random(2, 512, 128)
    y, c, out = (torch.empty_like(x) for x in (rows, square, heads))
    tiles = TensorDescriptor.from_tensor
    boxes = tiles(square, [128, 64]), tiles(square, [64, 256]), tiles(c, [128, 256])
    head_tiles = [tiles(x.view(-1, 128), [128, 128]) for x in (heads, heads, heads, out)]
    yield _race(
        "add",
        (kernels.vector_add, (4,), (vector, vector, y[0], 1024)),
        (triton_kernels.add, (4,), (vector, vector, y[0], 4096, 1024), {}),
    )
    yield _race(
        "softmax",
        (kernels.softmax, (8,), (rows, y, 1, 4096)),
        (triton_kernels.softmax, (8,), (rows, y, 4096, 4096), {}),
    )
    yield _race(
        "matmul",
        (kernels.matmul, (4, 2), (square, square, c, 128, 256, 64)),
        (triton_kernels.matmul, (8,), (*boxes, 512, 512, 512, 128, 256, 64), {"num_warps": 8}),
    )
    yield _race(
        "attention",
        (kernels.attention, (4, 2), (heads, heads, heads, out, 128, False, 128, 128)),
        (
            triton_kernels.attention,
            (4, 2),
            (*head_tiles, 512, 0.1, 128, 128),
            {"num_warps": 8, "num_stages": 2},
        ),
    )


def _race(name: str, ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> anytile.Result:
    def compile_ours() -> None:
        kernel, grid, args = ours
        anytile.launch(None, grid, kernel.replace_hints(), args)

    def compile_theirs() -> None:
        kernel, grid, args, options = theirs
        kernel.device_caches.clear()
        kernel[grid](*args, **options)

    # Triton's launcher, a C module, stays in its cache. Only the kernel is compiled anew.
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ANYTILE_CACHE_DIR": "", "TRITON_CACHE_DIR": folder, "TRITON_ALWAYS_COMPILE": "1"}
        with mock.patch.dict(os.environ, settings):
            seconds = [[_seconds(action) for action in (compile_ours, compile_theirs)] for _ in range(4)]
    our_time, their_time = map(statistics.median, zip(*seconds[1:], strict=True))
    return anytile.Result(name=name, seconds=our_time, peer="Triton", peer_seconds=their_time)


def _seconds(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    anytile.synchronize()
    return time.perf_counter() - start
