"""Accesses outside an array, and the faults of values that the check backend finds."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from findings import check, line_of, only_finding
from views import F32, assert_equal

UNSPECIFIED = ct.PaddingMode.UNDETERMINED


def read_unchecked(x, at):
    return ct.gather(x, at, check_bounds=False)


@ct.kernel
def copy_unchecked(source, target, start):
    at = start + ct.arange(8, dtype=ct.int32)
    ct.scatter(target, at, read_unchecked(source, at), check_bounds=False)


def test_load_past_the_end_names_the_line_the_array_and_the_caller():
    with pytest.raises(anytile.CheckError) as finding:
        check((1,), copy_unchecked, np.ones(7, F32), np.zeros(8, F32), 0)
    inner, outer = line_of(read_unchecked, "gather"), line_of(copy_unchecked, "scatter")
    assert str(finding.value).splitlines() == [
        f"{__file__}:{inner}: load outside array 'source' (shape [7]) [outside]",
        f"{inner:7} | return ct.gather(x, at, check_bounds=False)",
        "        |        ^",
        f"  called from {__file__}:{outer}",
        f"{outer:7} | ct.scatter(target, at, read_unchecked(source, at), check_bounds=False)",
        "        |                        ^",
        "  in block (0, 0, 0) of kernel 'copy_unchecked'",
        "  element [7] of the tile is at offset 7 from the array's first element, 1 past its end",
    ]


def test_store_that_runs_into_a_neighbouring_argument_writes_nothing():
    memory = np.arange(20, dtype=F32)
    with pytest.raises(anytile.CheckError, match="store outside array 'target'"):
        check((1,), copy_unchecked, memory[6:], memory[:6], 0)
    assert_equal(memory, np.arange(20))


def test_load_before_the_start():
    with pytest.raises(anytile.CheckError, match=r"offset -1 .* 1 before its start"):
        check((1,), copy_unchecked, np.ones(20, F32)[4:], np.zeros(8, F32), -1)


def test_gap_between_the_rows_of_a_view():
    @ct.kernel
    def kernel(x, out, column):
        ct.store(out, (0,), read_unchecked(x, (ct.arange(2, dtype=ct.int32), column)))

    x, out = np.arange(40, dtype=F32).reshape(4, 10)[:, :6], np.zeros(2, F32)
    check((1,), kernel, x, out, 5)
    assert_equal(out, [5, 15])
    with pytest.raises(anytile.CheckError, match=r"(?s)outside array 'x' \(shape \[4, 6\]\).*in a gap"):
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


def test_false_promise_that_a_tile_is_inside():
    @ct.kernel
    def kernel(x):
        ct.store(x, (0,), ct.ones((8,), ct.float32), check_bounds=False)

    check((1,), kernel, np.zeros(8, F32))
    finding = only_finding("outside", (1,), kernel, np.zeros(6, F32))
    assert (finding.element, finding.argument) == ((6,), "x")


def test_array_of_a_list_is_named_by_its_place():
    @ct.kernel
    def kernel(arrays):
        ct.scatter(arrays[ct.bid(0)], 3, 1.0, check_bounds=False)

    check((2,), kernel, [np.zeros(4, F32), np.zeros(4, F32)])
    assert only_finding("outside", (2,), kernel, [np.zeros(4, F32), np.zeros(3, F32)]).argument == "arrays[1]"


def test_slice_outside_its_tile():
    @ct.kernel
    def kernel(x, number):
        ct.store(x, (0,), ct.extract(ct.load(x, (0,), (8,)), (number,), (4,)))

    check((1,), kernel, np.zeros(8, F32), 1)
    assert "slice 2 of 2" in str(only_finding("outside", (1,), kernel, np.zeros(8, F32), 2))


def test_padding_that_is_stored():
    @ct.kernel
    def kernel(x, y, cure: ct.Constant[int]):
        row = ct.load(x, (ct.bid(0), 0), (1, 8), padding_mode=kernels.ZERO if cure == 1 else UNSPECIFIED)
        is_inside = ct.arange(8, dtype=ct.int32) < x.shape[1]
        if cure == 2:
            row = ct.where(is_inside, row, 0)
        if cure == 3:
            row = row * is_inside  # No cure: the padding may be NaN.
        ct.store(y, (ct.bid(0),), ct.sum(row, 1))

    x, y = np.ones((3, 6), F32), np.zeros(3, F32)
    for cure in (1, 2):
        check((3,), kernel, x, y, cure)
    for cure in (0, 3):
        finding = only_finding("padding", (3,), kernel, x, y, cure)
        assert (finding.line, finding.argument, finding.count) == (line_of(kernel, "ct.store"), "y", 3)
        source = f"{__file__}:{line_of(kernel, 'ct.load')}"
        assert f"edge of 'x' (shape [3, 6]), first in its element [0, 6], at {source}" in str(finding)


def test_padding_reaches_an_mma_only_along_k():
    @ct.kernel
    def kernel(a, b, c):
        left, right = ct.load(a, (0, 0), (8, 8)), ct.load(b, (0, 0), (8, 8), padding_mode=kernels.ZERO)
        ct.store(c, (0, 0), ct.matmul(left, right))

    check((1,), kernel, np.ones((5, 8), F32), np.ones((8, 6), F32), np.ones((5, 6), F32))
    only_finding("padding", (1,), kernel, np.ones((5, 7), F32), np.ones((7, 6), F32), np.ones((5, 6), F32))


def test_padding_that_is_masked_by_adding_infinity_is_taken_to_be_finite():
    @ct.kernel
    def kernel(keys, values, out, seen):
        scores = ct.load(keys, (0, 0), (1, 8))
        scores += ct.where(ct.arange(8, dtype=ct.int32) < seen, 0.0, -np.inf)
        ct.store(out, (0, 0), ct.matmul(ct.exp(scores), ct.load(values, (0, 0), (8, 4))))

    arrays = np.ones((1, 6), F32), np.ones((6, 3), F32), np.ones((1, 3), F32)
    report = anytile.check(None, (1,), kernel, (*arrays, 6))
    assert report
    assert f"{line_of(kernel, 'scores = ')} is finite" in report.unchecked[0]
    only_finding("padding", (1,), kernel, *arrays, 6, nan=True)
    only_finding("padding", (1,), kernel, *arrays, 7)


def test_padding_reaches_a_scan_only_after_it():
    @ct.kernel
    def kernel(x, reverse: ct.Constant[bool]):
        ct.store(x, (0,), ct.cumsum(ct.load(x, (0,), (8,)), 0, reverse=reverse))

    check((1,), kernel, np.ones(5, F32), False)
    only_finding("padding", (1,), kernel, np.ones(5, F32), True)


def test_padding_that_reaches_an_address():
    @ct.kernel
    def kernel(indices, x, y, checks: ct.Constant[bool]):
        ct.store(y, (0,), ct.gather(x, ct.load(indices, (0,), (4,)), check_bounds=checks))

    @ct.kernel
    def count(indices, counts, masks: ct.Constant[bool]):
        at = ct.load(indices, (0,), (4,))
        ct.atomic_add(counts, ct.where(ct.arange(4, dtype=ct.int32) < 3, at, -1) if masks else at, 1)

    indices, x = np.int32([2, 1, 0]), np.ones(3, F32)
    check((1,), kernel, indices, x, np.ones(3, F32), True)
    assert "reaches an address in 'x'" in str(
        only_finding("padding", (1,), kernel, indices, x, np.ones(3, F32), False)
    )
    assert "is stored in 'y'" in str(only_finding("padding", (1,), kernel, indices, x, np.ones(4, F32), True))
    check((1,), count, indices, x, True)
    assert only_finding("padding", (1,), count, indices, x, False).element == (3,)


def test_padding_that_decides_a_branch():
    @ct.kernel
    def kernel(x):
        if ct.max(ct.load(x, (0,), (4,))) > 0:
            ct.scatter(x, 0, 5.0)

    check((1,), kernel, np.ones(4, F32))
    finding = only_finding("padding", (1,), kernel, np.ones(3, F32))
    assert "decides a branch" in str(finding)
    assert finding.line == line_of(kernel, "if ")


def test_duplicates_in_a_scatter_must_agree():
    @ct.kernel
    def kernel(indices, values, out):
        ct.scatter(out, (1, ct.load(indices, (0,), (4,))), ct.load(values, (0,), (4,)))

    indices, out = np.int32([0, 2, 1, 2]), np.zeros((2, 3), np.int32)[::-1]
    check((1,), kernel, indices, np.int32([5, 6, 7, 6]), out)
    finding = only_finding("duplicate", (1,), kernel, indices, np.int32([5, 6, 7, 8]), out)
    assert "element [1] of the tile writes 6 to out[1, 2], and element [3] writes 8" in str(finding)


def test_false_assumption():
    @ct.kernel
    def kernel(x, n):
        ct.scatter(x, 0, ct.assume_divisible_by(n, 16))

    check((1,), kernel, np.zeros(1, np.int32), 32)
    assert "divisible by 16, but is 20" in str(
        only_finding("assume", (1,), kernel, np.zeros(1, np.int32), 20)
    )


def test_overflow_that_reaches_an_address():
    @ct.kernel
    def kernel(x, y, stride, dtype: ct.Constant):
        start = ct.astype(ct.bid(0) * 2**16, dtype) * ct.astype(stride, dtype)
        ct.scatter(y, ct.bid(0), ct.gather(x, start))

    x, y = np.ones(4, F32), np.ones(2, F32)
    for stride, wrapped in [(2**16, 0), (2**15, -(2**31))]:  # The second is masked by its bounds check.
        check((2,), kernel, x, y, stride, ct.int64)
        finding = only_finding("wrap", (2,), kernel, x, y, stride, ct.int32)
        assert (
            f"65536 * {stride} wraps to {wrapped} in i32, at {__file__}:{line_of(kernel, 'start =')}"
            in str(finding)
        )
        assert (finding.block, finding.argument) == ((1, 0, 0), "x")


@pytest.mark.parametrize("way", range(11))
def test_an_overflow_that_decides_something(way):
    @ct.kernel
    def kernel(x, y, n, dtype: ct.Constant, way: ct.Constant[int]):
        size, i = ct.astype(n, dtype) * n, ct.arange(4, dtype=ct.int32)
        if way == 0:
            ct.store(y, (0,), ct.gather(x, i, mask=i < size))
        elif way == 1:
            ct.scatter(y, i, 1, mask=size > i)
        elif way == 2:
            ct.atomic_add(y, ct.where(i < size, i, -1), 1)
        elif way == 3:
            ct.store(y, (0,), ct.where(i < size, 1, 0))
        elif way == 4:
            ct.store(y, (0,), i * (i < size))
        elif way == 5 and size != 0:
            ct.store(y, (0,), i)
        elif way == 6:
            for _ in range(ct.astype(ct.minimum(size, 4), ct.int32)):
                ct.store(y, (0,), i)
        elif way == 7:
            for _ in range(ct.astype(size // n // n, ct.int32), 2):
                ct.store(y, (0,), i)
        elif way == 8:
            iteration = 0
            while iteration < size and iteration < 2:
                iteration += 1
            ct.scatter(y, 0, iteration)
        elif way == 9:
            ct.scatter(y, i, 1, mask=i < (ct.astype(n, dtype) << 15))
        elif way == 10:
            ct.scatter(y, i, 1, mask=i < ((size + 15) & ~15) - size % 3)

    x, y = np.ones(4, np.int32), np.zeros(4, np.int32)
    check((1,), kernel, x, y, 2**16, ct.int64, way)
    assert "wraps to" in str(only_finding("wrap", (1,), kernel, x, y, 2**16, ct.int32, way))


@pytest.mark.parametrize("way", range(4))
def test_the_least_integer_has_no_opposite(way):
    @ct.kernel
    def kernel(y, n, minus_one, way: ct.Constant[int]):
        size = abs(n) if way < 2 else n // minus_one
        if way % 2 == 0:
            if size > 0:
                ct.scatter(y, 0, 1)
        else:
            for _ in range(ct.minimum(size, 2)):
                ct.scatter(y, 0, 1)

    y = np.zeros(1, np.int32)
    check((1,), kernel, y, 1 - 2**31, -1, way)
    assert y[0] == 1
    assert "wraps to -2147483648" in str(only_finding("wrap", (1,), kernel, y, -(2**31), -1, way))


def test_a_random_number_may_decide_as_a_float():
    @ct.kernel
    def kernel(y, state):
        while state / 2**31 < 0.9:
            state = state * 1103515245 + 12345
        ct.scatter(y, 0, state)

    check((1,), kernel, np.zeros(1, np.int32), 7)


def test_bits_that_wrap_on_purpose_may_decide():
    @ct.kernel
    def kernel(keys, y):
        key = ct.load(keys, (0,), (4,))
        product = key * 1103515245
        hashed = (product ^ (product >> 15)) * 1103515245
        total = product % 7 + ct.where(product < 0, -product, product)
        total += ct.where(hashed > 0, 1, 0) + ct.where(product & 255 > 9, 1, 0)
        total += ct.where(key.astype(ct.uint32) * 1103515245 > 2**30, 1, 0)
        total += ct.where((key << 28) >> 28 < 0, 1, 0) + ct.where(key.astype(ct.int8) < 0, 1, 0)
        total += ct.where(-key & (key << 31) != 0, 1, 0)
        ct.scatter(y, ct.arange(4, dtype=ct.int32), total, mask=(key < 0) & (product > 0) | (key > 0))

    y = np.zeros(4, np.int32)
    check((1,), kernel, np.int32([3, 50, 700, 9000]), y)
    assert y.all()


def test_each_array_of_a_long_list_is_told_from_its_neighbours():
    @ct.kernel
    def number(arrays):
        ct.store(arrays[ct.bid(0)], (0,), ct.full((4,), ct.bid(0), ct.int32))

    rows = np.zeros((20_000, 4), np.int32)
    check((len(rows),), number, list(rows[::-1]))
    assert (rows[::-1] == np.arange(len(rows))[:, None]).all()


def test_hashes_may_wrap():
    @ct.kernel
    def kernel(keys, table, hashes):
        key = ct.load(keys, (0,), (4,))
        ct.store(hashes, (0,), key * 1103515245)
        ct.atomic_add(table, (key * 1103515245) & 7, 1)
        ct.atomic_add(table, key.astype(ct.uint32) * 1103515245 % 7, 1)
        ct.atomic_add(table, key.astype(ct.uint32) * 1103515245 >> 29, 1)
        ct.atomic_add(table, (key * 3).astype(ct.uint8), 1)

    table = np.zeros(256, np.int32)
    check((1,), kernel, np.int32([3, 50, 700, 9000]), table, np.zeros(4, np.int32))
    assert table.sum() == 16


def test_division_by_zero_counts_where_it_is_used():
    @ct.kernel
    def kernel(x, y, guards: ct.Constant[bool]):
        divisor = ct.load(x, (0,), (4,), padding_mode=kernels.ZERO)
        quotient = 100 // divisor
        ct.store(y, (0,), ct.where(divisor != 0, quotient, 0) if guards else quotient)

    check((1,), kernel, np.int32([1, 2, 3]), np.zeros(3, np.int32), False)
    check((1,), kernel, np.int32([1, 0, 3]), np.zeros(3, np.int32), True)
    finding = only_finding("division", (1,), kernel, np.int32([1, 0, 3]), np.zeros(3, np.int32), False)
    assert (finding.line, finding.element) == (line_of(kernel, "100 //"), (1,))
    assert "100 / 0" in str(finding)


def test_failed_assertion_gives_its_operands():
    @ct.kernel
    def kernel(x):
        ct.assert_(ct.load(x, (0,), (2,)) < 3, "too large")  # noqa: PT009

    check((1,), kernel, np.int32([1, 2]))
    assert "7 < 3 is false" in str(only_finding("assert", (1,), kernel, np.int32([1, 7])))


def test_loop_with_no_step():
    @ct.kernel
    def kernel(x, step):
        for i in range(0, 4, step):
            ct.scatter(x, i, i)

    check((1,), kernel, np.zeros(4, np.int32), 1)
    assert "step is 0" in str(only_finding("step", (1,), kernel, np.zeros(4, np.int32), 0))


def test_first_operation_that_is_not_finite():
    @ct.kernel
    def kernel(x, y):
        weights = ct.exp(ct.load(x, (0, 0), (2, 4), padding_mode=ct.PaddingMode.NEG_INF))
        ct.store(y, (0, 0), weights / ct.sum(weights, 1, keepdims=True))

    x, y = np.float32([[1, 2, 100]]), np.zeros((1, 3), F32)
    check((1,), kernel, x, y)
    finding = only_finding("nan", (1,), kernel, x, y, nan=True)
    assert finding.line == line_of(kernel, "ct.exp")
    assert "in element [0, 2] of the tile, exp(100) gives inf in f32" in str(finding)
    assert "0 / 0 gives nan" in str(only_finding("nan", (1,), kernel, x - 1000, y, nan=True))
    # The row of padding divides zero by zero, and a NaN that was given is not made here.
    assert anytile.check(None, (1,), kernel, (np.float32([[1, 2, 3]]), y), nan=True)
    assert anytile.check(None, (1,), kernel, (x * np.nan, y), nan=True)


def test_mma_that_overflows():
    x = np.full((8, 8), 1e30, F32)
    assert anytile.check(None, (1, 1), kernels.matmul, (x, 1 / x, x.copy(), 8, 8, 8), nan=True)
    finding = only_finding("nan", (1, 1), kernels.matmul, x, x, x.copy(), 8, 8, 8, nan=True)
    assert "the MMA gives inf" in str(finding)


def test_elements_that_are_never_written():
    args = np.ones((10, 12), F32), np.zeros((12, 20), F32)[:, ::2], 4, 4
    check((2, 3), kernels.transpose, *args)
    assert anytile.check(None, (3, 3), kernels.transpose, args, unwritten=True)
    finding = only_finding("unwritten", (2, 3), kernels.transpose, *args, unwritten=True)
    assert (finding.argument, finding.element) == ("y", (0, 8))
    assert "24 of the 120 elements" in str(finding)
    assert "they are y[0:12, 8:10]" in str(finding)
