"""Checking and timing kernels."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from anytile import _core

# Two units in the last place for the 16-bit types; room for a few dozen roundings in the others.
_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def assert_close(actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None) -> None:
    """Raise AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    The arrays are of any library and on any device. rtol defaults by actual's type. atol allows for sums
    that cancel: it defaults to rtol times the typical size of expected, in which outliers and masks have no
    part. Where most of expected is zero, the few other values do not widen it for the zeros. Integers must be
    equal. NaN and infinities must be in the same places.
    """
    default = _TOLERANCES.get(str(getattr(actual, "dtype", "float64")).removeprefix("torch."), 0.0)
    got, wanted = _on_host(actual), _on_host(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {got.shape}, but should be {wanted.shape}")
    rtol = default if rtol is None else rtol
    atols = _default_atols(wanted, rtol, got.real.dtype) if atol is None and rtol else np.asarray(atol or 0.0)
    close = np.isclose(got, wanted, rtol, atols, equal_nan=True) if rtol or atol else _same(got, wanted)
    if not close.all():
        first = tuple(int(i) for i in np.unravel_index(np.argmin(close), close.shape))
        raise AssertionError(
            f"{close.size - np.count_nonzero(close)} of {close.size} elements differ "
            f"(rtol={rtol:g}, atol={np.broadcast_to(atols, close.shape)[first]:g}); the first, at {first}, "
            f"is {got[first]} but should be {wanted[first]}"
        )


def _default_atols(expected: npt.NDArray[Any], rtol: float, dtype: np.dtype[Any]) -> npt.NDArray[np.float64]:
    """One for all elements, or one for each."""
    every_size = np.abs(expected.astype(np.result_type(expected, np.float64)))
    sizes = every_size[np.isfinite(every_size)]
    # The rounding error left when terms of up to 1 cancel. Values this small say nothing about the scale.
    epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    noise = 4 * epsilon * min(float(sizes.max(initial=0)), 1)
    others = sizes[sizes > noise]
    atol = max(rtol * _typical_size(others, sizes.size), min(noise, rtol * _root_mean_square(sizes)))
    if not 0 < others.size <= sizes.size / 2 or _reach_zero(others, rtol):
        return np.asarray(atol)
    # Most values are about zero, and the others stand apart. They count as at most 1 for those zeros, and if
    # they are far larger, they are no sign that terms of 1 have cancelled either.
    if others.min() > 1024:
        of_zeros = float(_default_atols(sizes[sizes <= noise], rtol, dtype).min())
    else:
        of_zeros = min(atol, max(noise, rtol * math.sqrt(others.size / sizes.size)))
    return np.where(every_size <= noise, of_zeros, atol)


def _reach_zero(sizes: npt.NDArray[np.float64], rtol: float) -> bool:
    """Whether some come so near zero, as after a ReLU, that rounding may have taken another across it."""
    return bool(np.count_nonzero(sizes < math.sqrt(rtol) * np.quantile(sizes, 0.5, method="lower")) >= 4)


def _typical_size(sizes: npt.NDArray[np.float64], total: int) -> float:
    """At most the root mean square. `sizes` are the nonzero magnitudes of an array of `total` elements."""
    zeros = total - sizes.size
    while sizes.size > 0:
        quartile, median = np.quantile(sizes, [0.25, 0.5], method="lower")
        # One value that fills much of the array is a mask, such as -1e9, so use the smaller ones.
        is_like_median = np.abs(sizes - median) <= median / 50
        smaller = sizes[~is_like_median & (sizes < median)]
        is_mask = np.count_nonzero(is_like_median) >= min(sizes.size, max(2, sizes.size / 4))
        if not is_mask or smaller.size + zeros == 0:
            break
        sizes = smaller
    if sizes.size == 0 or sizes.size < min(16, zeros / 4):  # Nothing but a few outliers among zeros.
        return 0.0
    ordinary = sizes[(sizes / 16 <= median) & (sizes / 1024 <= quartile)]
    return _root_mean_square(ordinary) * math.sqrt(ordinary.size / (ordinary.size + zeros))


def _root_mean_square(sizes: npt.NDArray[np.float64]) -> float:
    largest = float(sizes.max(initial=0))
    return largest * math.sqrt(np.mean((sizes / largest) ** 2)) if largest else 0.0


def _same(a: npt.NDArray[Any], b: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def _on_host(array: Any) -> npt.NDArray[Any]:
    if isinstance(array, np.ma.MaskedArray):
        raise _core.Error(
            "assert_close: an argument is a masked array, and its mask would be ignored; "
            "pass its filled(value), or its data and mask apart"
        )
    if hasattr(array, "detach"):  # PyTorch
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.itemsize < 4 else array
    elif hasattr(array, "__cuda_array_interface__"):  # CuPy
        array = array.get()
    host = np.asarray(array)
    return host if host.dtype.kind in "biu" or host.itemsize >= 4 else host.astype(np.float32)


def benchmark(
    functions: Mapping[str, Callable[[], object]], *, rounds: int = 7, seconds: float = 0.05
) -> dict[str, float]:
    """The median time of one call of each function, in seconds, GPU work included.

    Each is warmed up, and then they are interleaved for `rounds` rounds of about `seconds` each, so that
    all see the same clocks and temperature.
    """
    return dict(zip(functions, _core.benchmark(list(functions.values()), rounds, seconds), strict=True))


@dataclass(frozen=True, kw_only=True)
class Result:
    """One row of a result table. Give `flops` for a rate in TFLOP/s, or `bytes` for one in GB/s."""

    name: str
    seconds: float
    bytes: float | None = None
    flops: float | None = None
    peer: str = ""
    peer_seconds: float | None = None


def result_table(results: Iterable[Result]) -> str:
    """A Markdown table that also lines up as plain text. A ratio is the peer's time over ours."""
    rows = [["Kernel", "Time", "Rate", "Peer", "Ratio"]]
    for result in results:
        ratio = "" if result.peer_seconds is None else f"{result.peer_seconds / result.seconds:.2f}"
        rows.append([result.name, f"{result.seconds * 1e3:.3f} ms", _rate(result), result.peer, ratio])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| "
        + " | ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<>><>", widths, strict=True))
        + " |"
        for row in rows
    )


def _rate(result: Result) -> str:
    if result.flops is not None:
        return f"{result.flops / result.seconds / 1e12:.4g} TFLOP/s"
    return "" if result.bytes is None else f"{result.bytes / result.seconds / 1e9:.1f} GB/s"
