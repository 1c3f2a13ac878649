"""What the compiler makes of a kernel, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

from anytile import _core


@dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as its text, and a notebook shows its page."""

    text: str
    html: str
    """One page that refers to nothing else."""

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def explain(
    stream: object,
    grid: Sequence[int],
    kernel: object,
    args: Sequence[object],
    *,
    target: str | None = None,
    run: bool = False,
    backend: str | None = None,
    warps: int = 0,
    stages: int = 0,
    cluster: int = 0,
) -> Explanation:
    """Explain what anytile.launch would run, given the same arguments.

    target: such as "sm_90a", for a device that need not be here. By default, that of the launch's device.
    run: also time the launch, and place it on a roofline. The arrays end as one launch leaves them.
    """
    choices = _core.Choices(warps=warps, stages=stages, cluster=cluster)
    return Explanation(*_core.explain(stream, grid, kernel, args, backend, choices, target or "", bool(run)))
