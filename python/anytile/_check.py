"""Listing a kernel's faults, comparing a backend with check, and replaying a launch elsewhere."""

import functools
import os
from collections.abc import Sequence
from typing import TypeAlias

from anytile import _core

Block: TypeAlias = str | int | tuple[int, ...]
Blocks: TypeAlias = Block | list[Block] | range | None
Names: TypeAlias = str | Sequence[str]


def check(
    stream: object,
    grid: Sequence[int],
    kernel: object,
    args: Sequence[object],
    *,
    backend: str = "check",
    blocks: Blocks = None,
    nan: bool = False,
    unwritten: bool = False,
    show: Names = (),
    ignore: Names = (),
) -> _core.Report:
    """Launch on the check backend, and return all the findings instead of raising the first.

    backend: another one to compare with check. The launch is checked on a copy of its arrays, and if that
        finds nothing it runs on this backend, whose results must keep to the numerical contract.
    blocks: only these are checked: "first", "last", "edges", a block such as 3 or (3, 1), or a list of them.
    nan: also find where a NaN or an infinity is made.
    unwritten: also find the elements of outputs that no block writes.
    show: lines, as "file.py:12", whose tiles the report shows for the first block that is checked.
    ignore: kinds of finding, such as "race", and lines.
    """
    launch = functools.partial(_core.launch, stream, grid, kernel, args)
    is_nvidia = backend == "nvidia"  # Its launches bypass anytile's runtime.
    return _core.check_launches(
        lambda: launch(backend="check" if is_nvidia else backend),
        _options(blocks, nan, unwritten, show, ignore),
        (lambda: launch(backend=backend)) if is_nvidia else None,
    )


def save_launch(
    stream: object, grid: Sequence[int], kernel: object, args: Sequence[object], file: str | os.PathLike[str]
) -> None:
    """Write the kernel, its source lines, the grid and the arguments to a file, without running it."""
    _core.save_launch(lambda: _core.launch(stream, grid, kernel, args, backend="check"), file)


def replay(
    file: str | os.PathLike[str],
    *,
    backend: str = "check",
    blocks: Blocks = None,
    nan: bool = False,
    unwritten: bool = False,
    show: Names = (),
    ignore: Names = (),
) -> _core.Report:
    """What anytile.check gives for a saved launch."""
    return _core.replay(file, _options(blocks, nan, unwritten, show, ignore), backend)


def _options(blocks: Blocks, nan: bool, unwritten: bool, show: Names, ignore: Names) -> _core.CheckOptions:
    chosen = [] if blocks is None else list(blocks) if isinstance(blocks, list | range) else [blocks]
    if blocks is not None and not chosen:
        raise _core.Error("blocks is empty; name some, or leave it out to check them all")
    names = [",".join(map(str, block)) if isinstance(block, tuple) else str(block) for block in chosen]
    return _core.CheckOptions(names, bool(nan), bool(unwritten), _listed(show), _listed(ignore))


def _listed(names: Names) -> list[str]:
    return [str(name) for name in (names if isinstance(names, list | tuple | set) else [names])]
