"""`anytile --profile`: the time, launches and recompiles of each kernel of a program."""

import atexit
import os
import sys
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from anytile import _core

Arguments = dict[str, tuple[str, Any]]
"""By parameter: the kind of an argument, and what is compiled in of it."""

_TRAITS = {
    "dtype": "element type",
    "ndim": "rank",
    "alias_groups": "overlap with other arrays",
    "may_alias_internally": "overlap with itself",
    "base_addr_divisible_by": "alignment",
    "shape_constant": "fixed extents",
    "shape_divisible_by": "divisors of extents",
    "stride_constant": "fixed strides",
    "stride_divisible_by": "divisors of strides",
}
_LISTED_REASONS = 5

_is_on = False
_seen: dict[object, list[tuple[weakref.ref[Any], Arguments]]] = {}
"""By the code of a kernel's function: each kernel object that was exported, and for what."""


def start() -> None:
    """Profile the kernels that are compiled from now on, and print the table when this process ends."""
    global _is_on
    _is_on = True
    _core.start_profiling()
    process, started = os.getpid(), time.perf_counter()

    def finish() -> None:
        if os.getpid() == process:  # A forked child has a copy of the records, and no use of their events.
            rows = _rows()
            sys.stdout.flush()
            print(_report(rows, time.perf_counter() - started), file=sys.stderr)

    atexit.register(finish)


def note_export(kernel: object, code: object, arguments: Arguments, seconds: float) -> None:
    """The front end has just specialised a kernel."""
    if not _is_on:
        return
    earlier = _seen.setdefault(code, [])
    own = [known for reference, known in earlier if reference() is kernel]
    if own:
        nearest = min((list(_differences(known, arguments)) for known in reversed(own)), key=len)
        reason = _listed(nearest) or "the same arguments, for another device, other choices or a tuning"
    else:
        reason = "a new kernel object, as replace_hints or defining it again makes" if earlier else ""
    earlier.append((weakref.ref(kernel), arguments))
    _core.note_front_end(reason, seconds)


def _differences(old: Arguments, new: Arguments) -> Iterator[tuple[str, str]]:
    """Each parameter that differs, and how."""
    for name, (kind, now) in new.items():
        old_kind, before = old[name]
        if repr(old[name]) == repr(new[name]):  # 1, 1.0 and True are equal, and NaN is not.
            continue
        if kind == old_kind == "tuple" and len(before) == len(now):
            names = [f"{name}[{number}]" for number in range(len(now))]
            yield from _differences(dict(zip(names, before, strict=True)), dict(zip(names, now, strict=True)))
        elif kind == old_kind and isinstance(now, dict):
            changed = [key for key in now if before[key] != now[key]]
            # The other traits follow from either of these.
            for key in [key for key in changed if key in ("dtype", "ndim")] or changed:
                yield name, f"{_TRAITS.get(key, key)} {before[key]} -> {now[key]}"
        elif kind == old_kind != "tuple":
            yield name, f"{before!r} -> {now!r}"
        else:
            yield name, "another kind of argument"


def _listed(differences: list[tuple[str, str]]) -> str:
    names: dict[str, list[str]] = {}
    for name, change in differences:
        names.setdefault(change, []).append(f"`{name}`")
    return "; ".join(f"{', '.join(alike)}: {change}" for change, alike in names.items())


@dataclass
class _Row:
    launches: int = 0
    untimed: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    reasons: list[str] = field(default_factory=list)
    """One for each compilation."""


def _rows() -> dict[tuple[str, str], _Row]:
    """By the kernel's label and its device, the slowest first."""
    records = _core.profile_records()
    namesakes = Counter(kernel for kernel, _ in {record[:2] for record in records})
    rows: dict[tuple[str, str], _Row] = {}
    for kernel, place, device, reason, compile_seconds, launches, untimed, seconds in records:
        label = f"{kernel} ({os.path.basename(place)})" if namesakes[kernel] > 1 else kernel
        row = rows.setdefault((label, device), _Row())
        row.launches += launches
        row.untimed += untimed
        row.seconds += seconds
        row.compile_seconds += compile_seconds
        row.reasons.append(reason or "a trial of a tuning, a bundle's variant, or a check")
    return dict(sorted(rows.items(), key=lambda item: -item[1].seconds))


def _report(rows: dict[tuple[str, str], _Row], elapsed: float) -> str:
    if not rows:
        return "anytile: the program launched no kernel through anytile"
    total = sum(row.seconds for row in rows.values())
    compiling = sum(row.compile_seconds for row in rows.values())
    table = [["Kernel", "Device", "Launches", "Time", "Share", "Mean", "Recompiles", "Compiling"]]
    remarks: list[str] = []
    for (label, device), row in rows.items():
        timed = row.launches - row.untimed
        share = f"{row.seconds / total:.0%}" if total else "-"
        mean = _duration(row.seconds / timed) if timed else "-"
        counts = [str(row.launches), _duration(row.seconds), share, mean, str(len(row.reasons) - 1)]
        table.append([label, device, *counts, _duration(row.compile_seconds)])
        remarks += _remarks(label, row)
    times = map(_duration, (total, compiling, elapsed))
    title = "anytile: kernels took {} and compiling {}, of {} in all".format(*times)
    return "\n".join([title, *_aligned(table), *remarks])


def _remarks(label: str, row: _Row) -> Iterator[str]:
    reasons = Counter(row.reasons[1:]).most_common()
    if reasons:
        yield f"{label} was compiled again for"
    for reason, count in reasons[:_LISTED_REASONS]:
        yield f"  {reason}" + (f" ({count} times)" if count > 1 else "")
    if len(reasons) > _LISTED_REASONS:
        yield f"  and {len(reasons) - _LISTED_REASONS} other reasons"
    if row.untimed:
        yield f"{label} has no time for {row.untimed} of its launches: captured by a graph, or faulted"


def _aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, "<<>>>>>>", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells)


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
