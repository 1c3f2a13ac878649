"""How compile time grows with a kernel's size."""

import os
import sys
import tempfile
import time
from typing import Any

import numpy as np
import ordinary_kernels

import anytile


def seconds_to_compile(kernel: Any, args: tuple[Any, ...], target: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYTILE_CACHE_DIR"] = folder
        bundle = anytile.specialise(kernel, args)
        start = time.perf_counter()
        bundle.compile([target])
        return time.perf_counter() - start


def main() -> None:
    floats = [np.zeros((128, 128), np.float32) for _ in range(3)]
    halves = [each.astype(np.float16) for each in floats[:2]]
    cases: list[tuple[str, Any, list[Any], tuple[int, int]]] = [
        ("statements", ordinary_kernels.unrolled_statements, floats[:2], (16, 160)),
        ("MMAs", ordinary_kernels.unrolled_mmas, [*halves, floats[2]], (8, 80)),
        (
            "bits of a bitonic sort",
            ordinary_kernels.bitonic_sort,
            [each.ravel() for each in floats[:2]],
            (4, 10),
        ),
    ]
    for name, kernel, arrays, sizes in cases:
        for target in sys.argv[1:] or ("cpu", "sm_90a"):
            times = [f"{seconds_to_compile(kernel, (*arrays, size), target):.2f} s" for size in sizes]
            print(f"{target}, {sizes[0]} and {sizes[1]} {name}: {' and '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
