"""Matrices in few bits, with scales."""

import numbers
from typing import Any, NamedTuple

from anytile import _arrays
from anytile._core import Error

_CODE_TYPES = {"int4": "uint8", "int8": "int8", "fp8": "float8_e4m3fn"}


class Quantized(NamedTuple):
    """A matrix whose elements are (code - zero point) * scale. A group of elements shares the last two.

    `codes` is of int8 or FP8, or of uint8 with the even column in the low four bits. Without
    `zero_points` they are 8 for four bits, and otherwise 0. A `group` of 0 columns is a whole row.
    """

    codes: Any
    scales: Any
    zero_points: Any
    group: int
    rows_in_group: int
    columns: int
    is_transposed: bool = False

    @property
    def T(self) -> "Quantized":
        return Quantized(*self[:-1], not self.is_transposed)

    @property
    def shape(self) -> tuple[int, int]:
        rows = self.codes.shape[0]
        return (self.columns, rows) if self.is_transposed else (rows, self.columns)


def native_arguments(matrix: Quantized) -> tuple[Any, Any, Any, int, int]:
    """The arguments that stand for a quantized matrix in the C++ operations."""
    return matrix.codes, matrix.scales, matrix.zero_points, matrix.group, matrix.rows_in_group


def allocate_quantized(
    x: Any, kind: str, group: int | tuple[int, int] | None, zero_points: bool
) -> Quantized:
    if kind not in _CODE_TYPES:
        raise Error(f"quantize_weight: there is no kind {kind!r}; give {', '.join(map(repr, _CODE_TYPES))}")
    if getattr(x, "ndim", None) != 2:
        raise Error("quantize_weight: the weight must be a matrix")
    height, width = group if isinstance(group, tuple | list) else (1, group)
    if not all(isinstance(n, numbers.Integral) and n > 0 for n in (height, 1 if width is None else width)):
        raise Error(f"quantize_weight: the group is {group}; give its columns, its rows and columns, or None")
    rows, columns = x.shape
    groups = [-(-rows // height), -(-columns // width) if width else 1]
    # Four-bit weights are restored in the activations' type, so their scales are rounded to it beforehand.
    scale_type = _arrays.type_name(x) if kind == "int4" else "float32"
    return Quantized(
        _arrays.empty(x, [rows, (columns + 1) // 2 if kind == "int4" else columns], _CODE_TYPES[kind]),
        _arrays.empty(x, groups, scale_type),
        _arrays.empty(x, groups, scale_type) if zero_points else None,
        width or 0,
        height,
        columns,
    )
