"""Finding the fastest of several ways to launch a kernel."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from anytile import _core

Configuration = TypeVar("Configuration")
_CHOICES = ("warps", "stages", "cluster")


@dataclass(frozen=True, kw_only=True)
class Trial(Generic[Configuration]):
    """One configuration, compiled with one set of choices."""

    configuration: Configuration
    choices: dict[str, Any]
    """Keywords for anytile.launch."""
    seconds: float
    """Of one launch; infinite if it failed."""
    was_stored: bool
    error: str


def tune(
    stream: object,
    grid: Callable[[Configuration], Sequence[int]],
    kernel: object,
    args: Callable[[Configuration], Sequence[object]],
    configurations: Iterable[Configuration],
    *,
    choices: Iterable[Mapping[str, int]] = (),
    backend: str | None = None,
    progress: bool = True,
    target: str | None = None,
) -> list[Trial[Configuration]]:
    """Time a launch for each configuration, and return the trials, the fastest first.

    grid and args give what anytile.launch takes for a configuration. Each is tried with each of choices, such
    as {"warps": 8}, or else with those that the compiler proposes. Times are stored, and never taken again on
    such a device. The arrays end as one launch of the fastest leaves them.

    target: such as "sm_90a", to rank by estimates for a GPU that need not be here. Then nothing runs.
    """

    def show(text: str) -> None:
        if progress:
            print(text, end="", file=sys.stderr, flush=True)

    given = list(configurations)
    launches = [(grid(configuration), args(configuration)) for configuration in given]
    rows = _core.tune(
        stream, kernel, launches, backend, list(map(_read_choices, choices)), target or "", show
    )
    return [
        Trial(
            configuration=given[number],
            choices={name: value for name, value in zip(_CHOICES, pinned, strict=True) if value},
            seconds=seconds,
            was_stored=was_stored,
            error=error,
        )
        for number, pinned, seconds, was_stored, error in rows
    ]


def _read_choices(choices: Mapping[str, int]) -> _core.Choices:
    try:
        return _core.Choices(**choices)
    except TypeError as error:
        raise _core.Error(f"{choices!r} are not choices; give integers for any of {_CHOICES}") from error
