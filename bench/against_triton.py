"""Triton kernels that others wrote, unchanged, compiled by anytile and by Triton.

docs/performance.md has the command and the method.
"""

import argparse
import collections
import functools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import triton
import triton_kernels
import triton_workloads
from triton.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner
from worker_processes import FORK, run_workers

import anytile
from anytile._triton import Specialisation

SIDES = ["cuda", "triton"]
SHORTEST_MICROSECONDS = 12
TURNS, LAUNCHES = 7, 100
_BUSY_CYCLES = 4_000_000  # The GPU has this to do while the host launches.
Row = dict[str, Any]


class Stopwatch:
    """Wraps every launch of a Triton kernel, and gives each side tuning results of its own."""

    def __init__(self) -> None:
        self.side, self.is_timing = SIDES[0], False
        self.flushed = torch.empty(2**28, dtype=torch.int8, device="cuda")
        self.launches: list[tuple[str, Any, Any]] = []
        self.first_seconds: dict[tuple[str, str], float] = {}
        self.tuned: dict[tuple[Any, str], dict[Any, Any]] = collections.defaultdict(dict)
        launch, tune = triton.JITFunction.run, Autotuner.run
        triton.JITFunction.run = lambda kernel, *args, **keywords: self._launch(
            kernel.__name__, launch, kernel, *args, **keywords
        )
        for compiled in (CompiledKernel, Specialisation):  # A program may launch what `warmup` returned.
            compiled.__getitem__ = lambda kernel, grid, index=compiled.__getitem__: functools.partial(  # type: ignore[method-assign]
                self._launch, kernel.name, index(kernel, grid)
            )
        Autotuner.run = lambda *args, **keywords: self._tune(tune, *args, **keywords)

    def run(self, workload: triton_workloads.Workload, side: str) -> list[torch.Tensor]:
        os.environ["ANYTILE_BACKEND"] = self.side = side
        self.launches.clear()
        torch.manual_seed(0)
        return workload()

    def microseconds(self) -> dict[str, float]:
        """Of each kernel in the last run."""
        torch.cuda.synchronize()
        totals: dict[str, float] = collections.defaultdict(float)
        for name, start, end in self.launches:
            totals[name] += 1e3 * start.elapsed_time(end)
        return totals

    def _launch(self, name: str, launch: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if self.is_timing:
            torch.cuda._sleep(_BUSY_CYCLES)
            self.flushed.zero_()
        start.record()
        before = time.perf_counter()
        compiled = launch(*args, **keywords)
        end.record()
        self.first_seconds.setdefault((name, self.side), time.perf_counter() - before)
        if not keywords.get("warmup"):
            self.launches.append((name, start, end))
        return compiled

    def _tune(self, tune: Callable[..., Any], tuner: Any, *args: Any, **keywords: Any) -> Any:
        tuner.cache, tuner.do_bench = self.tuned[tuner, self.side], self._time_configuration
        return tune(tuner, *args, **keywords)

    def _time_configuration(self, call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        times, earlier = [], self.launches.copy()
        for _ in range(3 if self.is_timing else 1):
            self.launches.clear()
            call()
            times.append(sum(self.microseconds().values()))
        self.launches[:] = earlier
        return [statistics.median(times)] * len(quantiles)


def _distance(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    ours, theirs = (each.flatten()[:: each.numel() // 2**22 | 1].float() for each in (ours, theirs))
    return float((torch.dist(ours, theirs) / theirs.norm().clamp(min=1e-30)).nan_to_num(torch.inf))


def _compile(watch: Stopwatch, workload: triton_workloads.Workload) -> dict[tuple[str, str], float]:
    watch.first_seconds.clear()
    for side in SIDES:
        watch.run(workload, side)
    return dict(watch.first_seconds)


def _time_kernels(
    watch: Stopwatch, workload: triton_workloads.Workload, first_seconds: dict[tuple[str, str], float]
) -> Iterator[Row]:
    watch.tuned.clear()  # Other workers had the GPU too while these were timed.
    results = [watch.run(workload, side) for side in SIDES]
    difference = max(map(_distance, results[0], results[-1]))
    del results
    times: dict[str, dict[str, list[float]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for side in SIDES * TURNS:
        watch.run(workload, side)
        for kernel, microseconds in watch.microseconds().items():
            times[kernel][side].append(microseconds)
    for kernel, sides in times.items():
        row = {side: statistics.median(each) for side, each in sides.items()}
        compiles = [first_seconds[kernel, side] for side in SIDES]
        yield row | {"kernel": kernel, "difference": difference, "compile seconds": compiles}


def work(
    workloads: dict[str, triton_workloads.Workload], queue: Any, compiled: Any, gpu: Any, rows: Any
) -> None:
    """All workers compile at once, and then each has the GPU to itself."""
    anytile.install()
    watch, own = Stopwatch(), {}
    for side in SIDES:  # Starts each compiler.
        watch.run(functools.partial(_add, torch.zeros(1024, device="cuda")), side)
    while (name := queue.get()) is not None:
        try:
            own[name] = _compile(watch, workloads[name])
        except Exception as error:  # The other workloads still have figures to give.
            rows.append({"workload": name, "error": f"{watch.side}: {error!s:.400}"})
        torch.cuda.empty_cache()
    compiled.wait()
    with gpu:
        watch.is_timing = True
        for name, seconds in own.items():
            rows.extend([row | {"workload": name} for row in _time_kernels(watch, workloads[name], seconds)])
            torch.cuda.empty_cache()


def _add(x: torch.Tensor) -> list[torch.Tensor]:
    triton_kernels.add[(1,)](x, x, x, 1024, 1024)
    return [x]


def measure(workloads: dict[str, triton_workloads.Workload], workers: int) -> list[Row]:
    rows, queue, compiled = FORK.Manager().list(), FORK.SimpleQueue(), FORK.Barrier(workers)
    for name in [*workloads, *[None] * workers]:
        queue.put(name)
    shared = (workloads, queue, compiled, FORK.Lock(), rows)
    run_workers(work, shared, compiled)
    return list(rows)


def launch_times() -> str:
    """Of a cached launch through `kernel[grid](...)`, which the host limits."""
    anytile.install()
    x, y, z = (torch.zeros(1024, device="cuda") for _ in range(3))

    def launches(side: str) -> None:
        os.environ["ANYTILE_BACKEND"] = side
        for _ in range(LAUNCHES):
            triton_kernels.add[(1,)](x, y, z, 1024, tile=1024)

    ours, theirs = anytile.benchmark(
        {side: functools.partial(launches, side) for side in ("cuda", "triton")}
    ).values()
    return f"A cached launch: {theirs / ours:.2f}, {1e6 * ours / LAUNCHES:.1f}/{1e6 * theirs / LAUNCHES:.1f}"


def _summary(what: str, ratios: list[float]) -> str:
    if not ratios:
        return f"{what}: none"
    mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
    figures = f"geometric mean {mean:.2f}, median {median:.2f}, worst {min(ratios):.2f}"
    return f"{what}, {len(ratios)} kernels: {figures}"


def summarise(rows: list[Row]) -> str:
    timed = [row for row in rows if max(row.get(side, 0) for side in SIDES) >= SHORTEST_MICROSECONDS]
    timed.sort(key=lambda row: row["triton"] / row["cuda"])
    lines = [
        f"{row['triton'] / row['cuda']:5.2f} {row['workload']:27} {row['kernel']:45} "
        + "/".join(f"{row[side]:.0f}" for side in SIDES)
        for row in timed
    ]
    lines += [f"{row['workload']}: {row['error']}" for row in rows if "error" in row]
    differences = {row["workload"]: row["difference"] for row in rows if row.get("difference", 0) > 0.01}
    lines += [f"{name}: the results differ by {difference:.2g}" for name, difference in differences.items()]
    for suite, is_tutorial in [("Tutorials", True), ("Liger-Kernel", False)]:
        own = [row for row in timed if row["workload"][0].isdigit() == is_tutorial]
        lines.append(_summary(suite, [row["triton"] / row["cuda"] for row in own]))
    lines.append(
        _summary("Compiling", [row["compile seconds"][-1] / row["compile seconds"][0] for row in timed])
    )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tutorials", type=Path, help="Triton's python/tutorials; liger_kernel must be importable"
    )
    parser.add_argument("--only", nargs="+", default=[""], help="the workloads whose names hold one of these")
    parser.add_argument("--json", type=Path, help="a file for every figure")
    options = parser.parse_args()
    every = triton_workloads.tutorials(options.tutorials.resolve()) | triton_workloads.liger()
    workloads = {name: run for name, run in every.items() if any(part in name for part in options.only)}
    with tempfile.TemporaryDirectory() as empty:
        for name in ("ANYTILE_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ.setdefault(name, f"{empty}/{name}")
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        rows = measure(workloads, min(os.cpu_count() or 1, len(workloads)))
    print(summarise(rows), launch_times(), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
