"""The H100's table in docs/performance.md. It writes hopper.json and hopper.svg to a folder.

Rows that it does not measure are kept, if they are of the same kind of GPU.
"""

import argparse
import dataclasses
import functools
import json
import os
import statistics
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC would find its own earlier work in the driver's cache.

import device_workloads as workloads
import overheads
import torch
import triton
from matplotlib.figure import Figure

import anytile

Measure = Callable[[], Iterable[anytile.Result]]

# Each row is judged by the geometric mean of its results, or with `min` by the worst.
ROWS: list[tuple[str, Measure, Callable[[list[float]], float], float | None]] = [
    ("Matmul bf16 / cuBLAS", functools.partial(workloads.matmuls, "cuBLAS"), statistics.geometric_mean, 0.95),
    ("Matmul bf16 / Triton", functools.partial(workloads.matmuls, "Triton"), statistics.geometric_mean, 1.0),
    ("Matmul FP8 / cuBLAS", workloads.fp8_matmuls, min, 0.95),
    ("Matmul tf32, f32 / cuBLAS", workloads.f32_matmuls, min, 0.8),
    ("Attention / cuDNN", workloads.attentions, statistics.geometric_mean, 0.9),
    ("Memory-bound / copy", workloads.memory_bound, min, 0.93),
    ("Softmax, long rows / copy", workloads.long_softmax, min, 0.85),
    ("Other kernels / bare products", workloads.other_matmuls, statistics.geometric_mean, None),
    ("FP8, block scales / cuBLAS", workloads.block_scaled_matmul, min, 0.8),
    ("Four-bit weights / cuBLAS in f16", workloads.four_bit_weights, min, 2.5),
    ("Cached launch / Triton", overheads.cached_launch, min, 2.0),
    ("Cold compile / Triton", overheads.cold_compiles, statistics.geometric_mean, 0.7),
]


def ratio_of(result: anytile.Result) -> float:
    assert result.peer_seconds is not None
    return result.peer_seconds / result.seconds


def draw(report: dict[str, Any], path: Path) -> None:
    rows = report["rows"]
    figure = Figure(figsize=(8, 0.4 * len(rows) + 1.2), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        each = [result["peer_seconds"] / result["seconds"] for result in row["results"]]
        axes.barh(place, row["ratio"] - 1, left=1, height=0.6, color="#9ecae1")
        axes.plot(each, [place] * len(each), ".", color="#08519c")
        axes.annotate(f"{row['ratio']:.2f}", (1.01, place), xycoords=("axes fraction", "data"), va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.invert_yaxis()
    axes.set(xlabel="The peer's time over anytile's; a dot for each workload", title=report["device"])
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="measure the rows whose names hold one of these"
    )
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    versions = {"anytile": anytile, "torch": torch, "triton": triton}
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name(),
        "versions": {name: module.__version__ for name, module in versions.items()}
        | {"cuda": torch.version.cuda, "cudnn": str(torch.backends.cudnn.version())},
        "rows": [],
    }
    stored = options.folder / "hopper.json"
    earlier = json.loads(stored.read_text()) if stored.exists() else report
    known = {row["name"]: row for row in earlier["rows"] if earlier["device"] == report["device"]}
    for name, measure, summarise, floor in ROWS:
        if not any(part in name for part in options.only):
            continue
        results = list(measure())
        ratio = summarise([ratio_of(result) for result in results])
        print(f"{name}: {ratio:.3f}\n{anytile.result_table(results)}\n", flush=True)
        details = [dataclasses.asdict(result) for result in results]
        known[name] = {"name": name, "ratio": ratio, "floor": floor, "results": details}
        report["rows"] = list(known.values())
        stored.write_text(json.dumps(report, indent=1) + "\n")
    if not report["rows"]:
        sys.exit(f"No row's name holds any of {options.only}")
    draw(report, options.folder / "hopper.svg")


if __name__ == "__main__":
    main()
