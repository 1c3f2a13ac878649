"""Runs the launches that record_launches.py stored with several compilers, and compares results and times."""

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
from typing import Any, Protocol

import torch
from recorded_launch import RecordedLaunch
from worker_processes import FORK, run_workers

SHORTEST_MICROSECONDS = 12
Row = dict[str, Any]
Arguments = tuple[Any, ...]


class Compiler(Protocol):
    def run(self, launch: RecordedLaunch, args: Arguments) -> None: ...

    def describe(self, launch: RecordedLaunch, args: Arguments) -> Row:
        """What else to record, after the launch's first run."""


# By the name under which a row has its microseconds. Ours is the first, and the peer the last.
Compilers = dict[str, Compiler]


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


def compile_and_compare(launch: RecordedLaunch, compilers: Compilers) -> Row:
    row: Row = {"kernel": f"{launch.module.rpartition('.')[2]}.{launch.name}", "test": launch.test}
    samples = []
    memories: list[torch.Tensor] = []
    for name, compiler in compilers.items():
        memories.clear()
        memories += _fresh_memories(launch)
        try:
            compiler.run(launch, launch.arguments(memories))
        except Exception as error:  # A tuner's search may hold configurations that a compiler refuses.
            row[f"{name} error"] = str(error)[:300]
            continue
        row |= {name: math.inf} | compiler.describe(launch, launch.arguments(memories))
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise SystemExit(f"{launch.name} of {launch.test} faults with {name}") from error
        samples.append([memory[:: len(memory) // 2**22 | 1].clone() for memory in memories])
    if len(samples) > 1:
        row["difference"] = max(max(map(_distance, ours, samples[-1])) for ours in samples[:-1])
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


def add_times(launch: RecordedLaunch, compilers: Compilers, row: Row, flushed: torch.Tensor) -> None:
    args = launch.arguments(_fresh_memories(launch))
    for turn in range(7):
        for name, compiler in compilers.items():
            if name in row and (turn < 2 or turn * row[name] < 20_000):
                row[name] = min(
                    row[name], _microseconds(functools.partial(compiler.run, launch, args), flushed)
                )


def work(
    launches: list[RecordedLaunch],
    compilers: Compilers,
    next_launch: Any,
    compiled: Any,
    gpu: Any,
    results: Any,
) -> None:
    """All workers compile at once, and then each has the GPU to itself."""
    own, order = [], random.Random(0).sample(range(len(launches)), len(launches))  # Spreads the largest.
    while True:
        with next_launch.get_lock():
            place, next_launch.value = next_launch.value, next_launch.value + 1
        if place >= len(order):
            break
        own.append((order[place], compile_and_compare(launches[order[place]], compilers)))
        torch.cuda.empty_cache()
    compiled.wait()
    with gpu:
        flushed = torch.empty(2**28, dtype=torch.int8, device="cuda")
        for number, row in own:
            add_times(launches[number], compilers, row, flushed)
        del flushed
        torch.cuda.empty_cache()
    results.extend([row | {"launch": number} for number, row in own])


def measure(launches: list[RecordedLaunch], compilers: Compilers) -> list[Row]:
    results, compiled = FORK.Manager().list(), FORK.Barrier(os.cpu_count() or 1)
    shared = (launches, compilers, FORK.Value("i"), compiled, FORK.Lock(), results)
    run_workers(work, shared, compiled)
    return sorted(results, key=lambda row: row["launch"])


def long_cases(rows: list[Row], ours: str, theirs: str) -> list[list[Row]]:
    """The configurations of each case that both compilers ran, and that is long enough to time."""
    cases: dict[tuple[str, str], list[Row]] = collections.defaultdict(list)
    for row in rows:
        cases[row["kernel"], row["test"]].append(row)
    return [
        tried
        for tried in cases.values()
        if SHORTEST_MICROSECONDS <= max(best_time(tried, ours), best_time(tried, theirs)) < math.inf
    ]


def best_time(tried: list[Row], compiler: str) -> float:
    return float(min(row.get(compiler, math.inf) for row in tried))


def summarise(rows: list[Row], ours: str, theirs: str) -> str:
    """Each compiler has its best configuration for each case. A kernel's ratio is the mean of its cases."""
    times = collections.defaultdict(list)
    for tried in long_cases(rows, ours, theirs):
        times[tried[0]["kernel"]].append((best_time(tried, ours), best_time(tried, theirs)))
    ratios = {name: statistics.geometric_mean(b / a for a, b in pairs) for name, pairs in times.items()}
    lines = [
        f"{ratios[name]:6.2f} {name:72} " + " ".join(f"{a:.0f}/{b:.0f}" for a, b in times[name])
        for name in sorted(ratios, key=ratios.__getitem__)
    ]
    lines += [f"{row['kernel']}: {error}" for row in rows if (error := row.get(f"{ours} error"))]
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
    return "\n".join(lines)


def load(folder: Path) -> list[RecordedLaunch]:
    launches = [launch for file in folder.glob("*.pickle") for launch in pickle.loads(file.read_bytes())]
    return sorted(launches, key=lambda launch: (launch.test, launch.name))


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="with the launches; it also gets times.json")
    parser.add_argument("--only", nargs="+", default=[""], help="the kernels whose names hold one of these")
    return parser


def compare(options: argparse.Namespace, compilers: Compilers) -> list[Row]:
    launches = [each for each in load(options.folder) if any(part in each.name for part in options.only)]
    rows = measure(launches, compilers)
    (options.folder / "times.json").write_text(json.dumps(rows, indent=1))
    print(summarise(rows, *compilers))
    return rows
