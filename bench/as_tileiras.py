"""anytile's tileiras against NVIDIA's, under cuTile Python's own launcher, with no anytile in the process.

It times the launches that record_launches.py stored. docs/performance.md has the commands and the method.
"""

import os
import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cuda.tile as ct
import torch
from compared_launches import Arguments, Row, argument_parser, compare
from recorded_launch import RecordedLaunch

# cuTile looks for its compiler only once, so it finds this, which runs the chosen one and times it.
DISPATCHER = """#!/bin/bash
TIMEFORMAT=%R
{ time "$CHOSEN_TILEIRAS" "$@" 2>&3; } 3>&2 2> "${0%/*}/$PPID.seconds"
"""


@dataclass(frozen=True)
class Tileiras:
    name: str
    program: Path
    dispatcher_folder: Path
    kernels: dict[int, Any] = field(default_factory=dict)

    def run(self, launch: RecordedLaunch, args: Arguments) -> None:
        if id(launch) not in self.kernels:  # A kernel keeps its code, so each compiler needs its own.
            os.environ["CHOSEN_TILEIRAS"] = str(self.program.absolute())
            self.kernels[id(launch)] = launch.kernel.replace_hints()
        ct.launch(torch.cuda.current_stream(), launch.grid, self.kernels[id(launch)], args)

    def describe(self, _launch: RecordedLaunch, _args: Arguments) -> Row:
        return {
            f"{self.name} compile": float((self.dispatcher_folder / f"{os.getpid()}.seconds").read_text())
        }


def install_dispatcher(folder: Path) -> None:
    (folder / "tileiras").write_text(DISPATCHER)
    (folder / "tileiras").chmod(0o700)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def report_compile_times(rows: list[Row]) -> None:
    pairs = [
        (row["ours compile"], row["theirs compile"]) for row in rows if "ours" in row and "theirs" in row
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratios = [b / a for a, b in pairs]
    print(
        f"{len(pairs)} compiles: median {ours:.2f} s against {theirs:.2f} s; "
        f"ratio: median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}"
    )


def main() -> None:
    parser = argument_parser(__doc__)
    for side in ("ours", "theirs"):
        parser.add_argument(side, type=Path, help="the path of a tileiras")
    options = parser.parse_args()
    if os.environ.get("CUDA_TILE_CACHE_DIR") != "off":
        parser.error("set CUDA_TILE_CACHE_DIR=off, or one compiler would be given the other's code")
    with tempfile.TemporaryDirectory() as folder:
        install_dispatcher(Path(folder))
        sides = {side: Tileiras(side, getattr(options, side), Path(folder)) for side in ("ours", "theirs")}
        report_compile_times(compare(options, {**sides}))


if __name__ == "__main__":
    main()
