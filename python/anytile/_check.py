"""Listing a kernel's faults, comparing a backend with check, and replaying a launch elsewhere."""

import copy
import functools
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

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

    Tensors may be on PyTorch's meta device. Their values are then unknown, and no array is written.

    backend: another one to compare with check. The launch is checked on a copy of its arrays, and if that
        finds nothing it runs on this backend, whose results must keep to the numerical contract.
    blocks: only these are checked: "first", "last", "edges", a block such as 3 or (3, 1), or a list of them.
    nan: also find where a NaN or an infinity is made.
    unwritten: also find the elements of outputs that no block writes.
    show: lines, as "file.py:12", whose tiles the report shows for the first block that is checked.
    ignore: kinds of finding, such as "race", and lines.
    """
    if backend == "check":
        args = _without_meta_tensors(args, {})
    launch = functools.partial(_core.launch, stream, grid, kernel, args)
    is_rival = backend in ("nvidia", "triton")  # Their launches bypass anytile's runtime.
    return _core.check_launches(
        lambda: launch(backend="check" if is_rival else backend),
        _options(blocks, nan, unwritten, show, ignore),
        backend,
        (lambda: launch(backend=backend)) if is_rival else None,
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


class _ArrayWithoutMemory:
    """A meta tensor's layout, at an address of its own."""

    def __init__(self, tensor: Any, storages: dict[object, int]) -> None:
        start = storages.setdefault(tensor.untyped_storage(), len(storages) + 1) << 48
        self.dtype, self._address = tensor.dtype, start + tensor.storage_offset() * tensor.element_size()
        self._anytile_layout = (
            str(self.dtype).removeprefix("torch."),
            self._address,
            tensor.shape,
            tensor.stride(),
        )

    def data_ptr(self) -> int:
        return int(self._address)


def _without_meta_tensors(value: Any, storages: dict[object, int]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_without_meta_tensors(member, storages) for member in value)
    if getattr(getattr(value, "base", None), "is_meta", False):  # As in Triton's tensor descriptors.
        wrapper = copy.copy(value)
        wrapper.base = _ArrayWithoutMemory(value.base, storages)
        return wrapper
    return _ArrayWithoutMemory(value, storages) if getattr(value, "is_meta", False) else value


def _options(blocks: Blocks, nan: bool, unwritten: bool, show: Names, ignore: Names) -> _core.CheckOptions:
    chosen = [] if blocks is None else list(blocks) if isinstance(blocks, list | range) else [blocks]
    if blocks is not None and not chosen:
        raise _core.Error("blocks is empty; name some, or leave it out to check them all")
    names = [",".join(map(str, block)) if isinstance(block, tuple) else str(block) for block in chosen]
    return _core.CheckOptions(names, bool(nan), bool(unwritten), _listed(show), _listed(ignore))


def _listed(names: Names) -> list[str]:
    return [str(name) for name in (names if isinstance(names, list | tuple | set) else [names])]
