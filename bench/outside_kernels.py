"""Kernels that others wrote, unchanged, compiled by anytile and by NVIDIA's tileiras.

It times the launches that record_launches.py stored. docs/performance.md has the commands and the method.
"""

import argparse
import collections
import contextlib
import functools
import json
import math
import os
import pickle
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from recorded_launch import RecordedLaunch
from worker_processes import FORK, run_workers

import anytile

BACKENDS = ("cuda", "nvidia")
SHORTEST_MICROSECONDS = 12
Row = dict[str, Any]


def _run(launch: RecordedLaunch, args: tuple[Any, ...], backend: str) -> None:
    anytile.launch(torch.cuda.current_stream(), launch.grid, launch.kernel, args, backend=backend)


def _estimated_microseconds(launch: RecordedLaunch, args: tuple[Any, ...]) -> float:
    trials = anytile.tune(
        None, lambda _: launch.grid, launch.kernel, lambda _: args, [()], choices=[{}], target="sm_90a"
    )
    return 1e6 * trials[0].seconds


def _fresh_memories(launch: RecordedLaunch) -> list[torch.Tensor]:
    while True:
        torch.manual_seed(0)
        with contextlib.suppress(torch.OutOfMemoryError):  # Until other workers free theirs.
            return [memory.fill() for memory in launch.memories]
        torch.cuda.empty_cache()
        time.sleep(1)


def _distance(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    ours, theirs = (torch.nan_to_num(each.float(), 0, 0, 0) for each in (ours, theirs))
    return float(torch.dist(ours, theirs) / theirs.norm().clamp(min=1e-30))


def compile_and_compare(launch: RecordedLaunch) -> Row:
    row: Row = {"kernel": f"{launch.module.rpartition('.')[2]}.{launch.name}", "test": launch.test}
    samples = []
    memories: list[torch.Tensor] = []
    for backend in BACKENDS:
        memories.clear()
        memories += _fresh_memories(launch)
        try:
            _run(launch, launch.arguments(memories), backend)
        except Exception as error:  # A tuner's search may hold configurations that a compiler refuses.
            row[f"{backend} error"] = str(error)[:300]
            continue
        row[backend] = math.inf
        if backend == "cuda":
            row["estimate"] = _estimated_microseconds(launch, launch.arguments(memories))
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise SystemExit(f"{launch.name} of {launch.test} faults on {backend}") from error
        samples.append([memory[:: len(memory) // 2**22 | 1].clone() for memory in memories])
    if len(samples) == 2:
        row["difference"] = max(map(_distance, *samples))
    return row


def _microseconds(run: Callable[[], None], flushed: torch.Tensor) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):  # The second keeps the GPU busy while the host launches.
        flushed.zero_()
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(1e3 * start.elapsed_time(end))


def add_times(launch: RecordedLaunch, row: Row, flushed: torch.Tensor) -> None:
    args = launch.arguments(_fresh_memories(launch))
    for turn in range(7):
        for backend in BACKENDS:
            if backend in row and (turn < 2 or turn * row[backend] < 20_000):
                run = functools.partial(_run, launch, args, backend)
                row[backend] = min(row[backend], _microseconds(run, flushed))


def work(launches: list[RecordedLaunch], next_launch: Any, compiled: Any, gpu: Any, results: Any) -> None:
    """All workers compile at once, and then each has the GPU to itself."""
    own, order = [], random.Random(0).sample(range(len(launches)), len(launches))  # Spreads the largest.
    while True:
        with next_launch.get_lock():
            place, next_launch.value = next_launch.value, next_launch.value + 1
        if place >= len(order):
            break
        own.append((order[place], compile_and_compare(launches[order[place]])))
        torch.cuda.empty_cache()
    compiled.wait()
    with gpu:
        flushed = torch.empty(2**28, dtype=torch.int8, device="cuda")
        for number, row in own:
            add_times(launches[number], row, flushed)
        del flushed
        torch.cuda.empty_cache()
    results.extend([row | {"launch": number} for number, row in own])


def measure(launches: list[RecordedLaunch], workers: int) -> list[Row]:
    results = FORK.Manager().list()
    shared = (launches, FORK.Value("i"), compiled := FORK.Barrier(workers), FORK.Lock(), results)
    run_workers(work, shared, compiled)
    return sorted(results, key=lambda row: row["launch"])


def summarise(rows: list[Row]) -> str:
    """Each compiler has its best configuration for each case. A kernel's ratio is the mean of its cases."""
    cases: dict[tuple[str, str], list[Row]] = collections.defaultdict(list)
    for row in rows:
        cases[row["kernel"], row["test"]].append(row)
    times = collections.defaultdict(list)
    errors, regrets = [], []
    for (kernel, _), tried in cases.items():
        ours, theirs = (min(row.get(backend, math.inf) for row in tried) for backend in BACKENDS)
        if SHORTEST_MICROSECONDS <= max(ours, theirs) < math.inf:
            times[kernel].append((ours, theirs))
            timed = [row for row in tried if "cuda" in row]
            errors += [abs(row["estimate"] / ours - 1) for row in timed if row["cuda"] == ours]
            if len(timed) > 1:
                regrets.append(min(timed, key=lambda row: row["estimate"])["cuda"] / ours - 1)
    ratios = {name: statistics.geometric_mean(b / a for a, b in pairs) for name, pairs in times.items()}
    lines = [
        f"{ratios[name]:6.2f} {name:72} " + " ".join(f"{a:.0f}/{b:.0f}" for a, b in times[name])
        for name in sorted(ratios, key=ratios.__getitem__)
    ]
    lines += [f"{row['kernel']}: {row['cuda error']}" for row in rows if "cuda error" in row]
    lines += [
        f"{row['kernel']}: the results differ by {row['difference']:.2g}"
        for row in rows
        if row.get("difference", 0) > 0.02
    ]
    values = list(ratios.values())
    mean, median = statistics.geometric_mean(values), statistics.median(values)
    lines.append(
        f"{len(values)} kernels: geometric mean {mean:.2f}, median {median:.2f}, worst {min(values):.2f}"
    )
    for what, shares in [("The estimate's error", errors), ("The loss from tuning by estimates", regrets)]:
        if shares:
            median, worst = statistics.median(shares), max(shares)
            lines.append(f"{what}, in {len(shares)} cases: median {median:.0%}, worst {worst:.0%}")
    return "\n".join(lines)


def load(folder: Path) -> list[RecordedLaunch]:
    launches = [launch for file in folder.glob("*.pickle") for launch in pickle.loads(file.read_bytes())]
    return sorted(launches, key=lambda launch: (launch.test, launch.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the launches; it also gets times.json")
    parser.add_argument("--only", nargs="+", default=[""], help="the kernels whose names hold one of these")
    options = parser.parse_args()
    launches = [each for each in load(options.folder) if any(part in each.name for part in options.only)]
    rows = measure(launches, os.cpu_count() or 1)
    (options.folder / "times.json").write_text(json.dumps(rows, indent=1))
    print(summarise(rows))


if __name__ == "__main__":
    main()
