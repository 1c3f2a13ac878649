"""What the check backend finds."""

import inspect

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from views import F32, assert_equal


def check(grid, kernel, *args):
    anytile.launch(None, grid, kernel, args, backend="check")


def read_unchecked(x, at):
    return ct.gather(x, at, check_bounds=False)


@ct.kernel
def copy_unchecked(source, target, start):
    at = start + ct.arange(8, dtype=ct.int32)
    ct.scatter(target, at, read_unchecked(source, at), check_bounds=False)


def line_of(function, text):
    lines, first = inspect.getsourcelines(getattr(function, "_pyfunc", function))
    return first + next(i for i, line in enumerate(lines) if text in line)


def test_load_past_the_end_names_the_line_the_array_and_the_caller():
    with pytest.raises(anytile.CheckError) as finding:
        check((1,), copy_unchecked, np.ones(7, F32), np.zeros(8, F32), 0)
    assert str(finding.value).splitlines() == [
        f"{__file__}:{line_of(read_unchecked, 'gather')}: load outside array 'source' (shape [7]): "
        "element [7] of the tile is at offset 7 from the array's first element",
        f"  called from {__file__}:{line_of(copy_unchecked, 'scatter')}",
        "  in block (0, 0, 0) of kernel 'copy_unchecked'",
    ]


def test_store_that_runs_into_a_neighbouring_argument_writes_nothing():
    memory = np.arange(20, dtype=F32)
    with pytest.raises(anytile.CheckError, match="store outside array 'target'"):
        check((1,), copy_unchecked, memory[6:], memory[:6], 0)
    assert_equal(memory, np.arange(20))


def test_load_before_the_start():
    with pytest.raises(anytile.CheckError, match="offset -1 "):
        check((1,), copy_unchecked, np.ones(20, F32)[4:], np.zeros(8, F32), -1)


def test_gap_between_the_rows_of_a_view():
    @ct.kernel
    def kernel(x, out, column):
        ct.store(out, (0,), read_unchecked(x, (ct.arange(2, dtype=ct.int32), column)))

    x, out = np.arange(40, dtype=F32).reshape(4, 10)[:, :6], np.zeros(2, F32)
    check((1,), kernel, x, out, 5)
    assert_equal(out, [5, 15])
    with pytest.raises(anytile.CheckError, match=r"outside array 'x' \(shape \[4, 6\]\)"):
        check((1,), kernel, x, out, 6)


def test_tile_wholly_outside_its_view():
    x = np.ones(9, F32)
    check((2,), kernels.vector_add, x, x, x.copy(), 8)
    with pytest.raises(
        anytile.CheckError, match=r"(?s)kernels.py:\d+: load outside array 'a'.*block \(2, 0, 0\)"
    ):
        check((3,), kernels.vector_add, x, x, x.copy(), 8)


def test_other_backends_never_touch_a_tile_outside_its_view(compiling_backend):
    @ct.kernel
    def kernel(x, index):
        ct.store(x, (index,), ct.load(x, (index,), (256,)) + 1)

    memory = np.zeros(2048, F32)
    for index in (-1, 2, 2**24, -(2**31)):
        anytile.launch(None, (1,), kernel, (memory[512:1024], index), backend=compiling_backend)
    assert not memory.any()


def test_a_finding_is_an_error():
    assert issubclass(anytile.CheckError, anytile.Error)
