"""The time and memory that the check backend takes, at two sizes a factor of ten apart.

Each case runs in a process of its own, so that the growth of its peak memory is the checker's alone.
"""

import concurrent.futures
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import anytile
import kernels

Launch = tuple[tuple[int, ...], Any, tuple[Any, ...]]


def _random(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def matmul(scale: int) -> Launch:
    rows = 512 * scale
    return (
        (rows // 64, 8),
        kernels.matmul,
        (_random(rows, 512), _random(512, 512), _random(rows, 512), 64, 64, 32),
    )


def softmax(scale: int) -> Launch:
    rows = 1024 * scale
    return (rows,), kernels.softmax, (_random(rows, 4096), _random(rows, 4096), 1, 4096)


def softmax_in_place(scale: int) -> Launch:
    """The most memory for each element, since only those that may be written take any."""
    x = _random(1024 * scale, 4096)
    return (len(x),), kernels.softmax, (x, x, 1, 4096)


def measure(case: Callable[[int], Launch], scale: int) -> str:
    grid, kernel, args = case(scale)
    arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
    elements = sum(array.size for array in arrays.values())
    anytile.launch(None, (0,), kernel, args, backend="check")  # runs the front end
    before, start, start_cpu = _peak_bytes(), time.perf_counter(), time.process_time()
    anytile.launch(None, grid, kernel, args, backend="check")
    wall, cpu, extra = time.perf_counter() - start, time.process_time() - start_cpu, _peak_bytes() - before
    return (
        f"| {case.__name__} | {scale} | {elements:,} | {wall:.2f} s | {cpu:.2f} s | {extra / elements:.1f} |"
    )


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    print(
        "| Kernel | Scale | Elements touched | Time | CPU time | Bytes for each |\n|---|---|---|---|---|---|"
    )
    for case in (matmul, softmax, softmax_in_place):
        for scale in (1, 10):
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(measure, case, scale).result(), flush=True)


if __name__ == "__main__":
    main()
