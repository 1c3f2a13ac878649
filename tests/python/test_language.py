"""Control flow, reductions and rearrangements, which move elements between threads."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from views import F16, F32, assert_equal, small_integers


def test_while_loop_with_break_continue_and_return(launch):
    @ct.kernel
    def kernel(x, y, limit):
        if ct.bid(0) == 1:
            return
        tile, steps = ct.load(x, (ct.bid(0),), (256,)), 0
        while steps < limit:
            steps += 1
            if steps % 2 == 0:
                continue
            if steps > 5:
                break
            tile = tile * 2 + steps
        ct.store(y, (ct.bid(0),), tile)

    x, y = np.arange(768, dtype=np.int32), np.zeros(768, np.int32)
    launch((3,), kernel, x, y, 100)
    assert_equal(y, np.where(x // 256 == 1, 0, ((x * 2 + 1) * 2 + 3) * 2 + 5))


def test_loop_swaps_and_transposes_what_it_carries(launch):
    @ct.kernel
    def kernel(x, y, trips):
        a = ct.load(x, (0, 0), (32, 32))
        b = a + 1
        for i in range(trips):
            a, b = ct.transpose(b), a + i
        ct.store(y, (0, 0), a * 1000 + b)

    x, y = small_integers(0, (32, 32), np.int32), np.zeros((32, 32), np.int32)
    for trips in (0, 3):
        a, b = x, x + 1
        for i in range(trips):
            a, b = b.T, a + i
        launch((1,), kernel, x, y, trips)
        assert_equal(y, a * 1000 + b)


def test_loop_whose_step_would_wrap_its_counter(launch):
    @ct.kernel
    def count(out, start, stop, step):
        trips = 0
        for _ in range(start, stop, step):
            trips += 1
        ct.store(out, (0,), ct.full((1,), trips, ct.int32))

    out = np.zeros(1, np.int32)
    for bounds in [(2**31 - 10, 2**31 - 1, 4), (-(2**31), 2**31 - 1, 2**30), (5, 5, 2), (-3, 4, 3)]:
        launch((1,), count, out, *bounds)
        assert out[0] == len(range(*bounds))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((4, 8, 64), 0), ((4, 8, 64), 1), ((4, 8, 64), 2), ((1, 8192, 2), 1), ((2, 1, 2), 1)],
    ids=str,
)
def test_reductions_and_scans_along_any_axis(launch, shape, axis):
    @ct.kernel
    def kernel(x, sums, places, forward, backward):
        tile = ct.load(x, (0, 0, 0), shape)
        ct.store(sums, (0, 0, 0), ct.sum(tile, axis, keepdims=True))
        ct.store(places, (0, 0, 0), ct.argmax(tile, axis, keepdims=True))
        ct.store(forward, (0, 0, 0), ct.cumsum(tile, axis))
        ct.store(backward, (0, 0, 0), ct.cumsum(tile, axis, reverse=True))

    x = small_integers(axis, shape, F32)
    expected = [x.sum(axis, keepdims=True), x.argmax(axis, keepdims=True).astype(np.int32), x.cumsum(axis)]
    expected.append(np.flip(np.flip(x, axis).cumsum(axis), axis))
    actual = [np.zeros(e.shape, e.dtype) for e in expected]
    launch((1,), kernel, x, *actual)
    for got, wanted in zip(actual, expected, strict=True):
        assert_equal(got, wanted)


def test_sum_of_many_narrow_floats_does_not_stall(launch):
    @ct.kernel
    def kernel(x, total):
        ct.store(total, (0,), ct.sum(ct.load(x, (0, 0), (4096, 2)), 0))

    total = np.zeros(2, F16)
    launch((1,), kernel, np.ones((4096, 2), F16), total)
    assert_equal(total, [4096, 4096])


def test_scan_with_a_function_that_does_not_commute(launch):
    @ct.kernel
    def fill_forward(x, y):
        tile = ct.load(x, (0,), (1024,))
        ct.store(y, (0,), ct.scan(tile, 0, lambda before, now: ct.where(now != 0, now, before), 0))

    x = np.where(np.arange(1024) % 37 == 5, np.arange(1024), 0).astype(np.int32)
    y = np.zeros_like(x)
    launch((1,), fill_forward, x, y)
    assert_equal(y, np.maximum.accumulate(x))


@pytest.mark.parametrize("dtype", [np.int8, F16, np.float64], ids=str)
def test_reshape_permute_cat_and_extract(launch, dtype):
    @ct.kernel
    def kernel(x, y, which):
        tile = ct.permute(ct.load(x, (0, 0), (32, 64)).reshape((8, 16, 16)), (2, 0, 1)).reshape((64, 32))
        part = ct.extract(tile, (which, 1), (16, 16))
        ct.store(y, (0, 0), ct.cat((part, ct.transpose(part) + ct.extract(tile, (3, 5), (1, 1))), 1))

    x, y = np.random.default_rng(0).integers(0, 60, (32, 64)).astype(dtype), np.zeros((16, 32), dtype)
    launch((1,), kernel, x, y, 2)
    tile = x.reshape(8, 16, 16).transpose(2, 0, 1).reshape(64, 32)
    assert_equal(y, np.hstack([tile[32:48, 16:], tile[32:48, 16:].T + tile[3, 5]]))


def test_gather_by_loaded_indices_pads_those_outside(launch):
    @ct.kernel
    def embed(table, rows, out):
        at = (ct.load(rows, (0,), (16,))[:, None], ct.arange(64, dtype=ct.int32)[None, :])
        ct.store(out, (0, 0), ct.gather(table, at, padding_value=-1))

    table, rows = small_integers(0, (10, 50), F32), np.arange(-3, 13, dtype=np.int32)[::-1]
    out = np.zeros((16, 64), F32)
    launch((1,), embed, table, rows, out)
    assert_equal(out, np.pad(table, ((3, 3), (0, 14)), constant_values=-1)[::-1])


@pytest.mark.parametrize("start", [-5, 3, 2**31 - 100])
def test_gather_from_any_start_even_one_that_wraps(launch, start):
    @ct.kernel
    def shifted(x, y, start):
        ct.store(y, (0,), ct.gather(x, start + ct.arange(256, dtype=ct.int32)))  # anytile: ignore[wrap]

    x, y = np.arange(1, 201, dtype=F32), np.zeros(256, F32)
    launch((1,), shifted, x, y, start)
    at = start + np.arange(256)
    assert_equal(y, np.where((at >= 0) & (at < 200), at + 1, 0))


def test_block_sees_its_own_stores_in_a_loop(launch):
    @ct.kernel
    def kernel(x, trips):
        for _ in range(trips):
            ct.store(x, (0, 0), ct.load(x, (0, 0), (64, 64), order=(1, 0)) * 2 + ct.load(x, (0, 0), (1, 1)))

    x = small_integers(1, (64, 64), np.int32)
    expected = x.copy()
    for _ in range(3):
        expected = expected.T * 2 + expected[0, 0]
    launch((1,), kernel, x, 3)
    assert_equal(x, expected)


def test_bools_in_memory_may_be_any_byte(launch):
    @ct.kernel
    def kernel(mask, out):
        ct.store(
            out,
            (0,),
            ct.load(mask, (0,), (64,)).astype(ct.int32) + ct.gather(mask, ct.arange(64, dtype=ct.int32)),
        )

    raw, out = np.arange(64, dtype=np.uint8), np.zeros(64, np.int32)
    launch((1,), kernel, raw.view(bool), out)
    assert_equal(out, 2 * (raw != 0))


def test_every_block_of_a_three_dimensional_grid_runs_once(launch):
    @ct.kernel
    def kernel(out):
        index = (ct.bid(0), ct.bid(1), ct.bid(2))
        size = ct.num_blocks(0) * 100 + ct.num_blocks(1) * 10 + ct.num_blocks(2)
        ct.store(out, index, ct.load(out, index, (1, 1, 1)) + size)

    out = np.zeros((5, 7, 3), np.int32)
    launch((5, 7, 3), kernel, out)
    assert (out == 573).all()


def test_pack_and_unpack_put_the_low_bits_first(launch):
    @ct.kernel
    def kernel(x, words, nibbles):
        raw = ct.pack_to_bytes(ct.load(x, (0,), (64,)))
        ct.store(words, (0,), ct.unpack_from_bytes(raw, ct.int64))
        ct.store(nibbles, (0,), ct.unpack_from_bytes(raw, ct.float4_e2m1fn).astype(ct.float32))

    x, words, nibbles = np.linspace(-9, 9, 64).astype(F16), np.zeros(16, np.int64), np.zeros(256, F32)
    launch((1,), kernel, x, words, nibbles)
    assert (words == x.view(np.int64)).all()
    codes = np.stack([x.view(np.uint8) & 15, x.view(np.uint8) >> 4], 1).ravel()
    assert_equal(nibbles, np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes & 8, -1, 1))


def test_sliding_windows_and_sparse_rows(launch):
    @ct.kernel
    def kernel(x, rows, windows, picked):
        view = x.tiled_view((4, 8), padding_mode=ct.PaddingMode.ZERO, traversal_steps=(3, 5))
        ct.store(windows, (0, 0), view.load((view.num_tiles(0) - 1, 1)))
        index = (ct.load(rows, (0,), (4,)), ct.Slice(7, 8))
        ct.store(picked, (0, 0), ct.load_advanced_indexing(x, index, padding_mode=ct.PaddingMode.ZERO))

    x, rows = np.arange(1, 133, dtype=F32).reshape(11, 12), np.int32([10, 0, 13, 4])
    windows, picked = np.zeros((2, 4, 8), F32)
    launch((1,), kernel, x, rows, windows, picked)
    padded = np.pad(x, (0, 8))
    assert_equal(windows, padded[9:13, 5:13])
    assert_equal(picked, padded[rows, 7:15])


def test_nan_differs_from_itself_and_is_no_maximum(launch):
    @ct.kernel
    def kernel(x, differs, largest):
        tile = ct.load(x, (0, 0), (2, 256))
        ct.store(differs, (0, 0), tile != tile)
        ct.store(largest, (0,), ct.max(tile, 1))

    x = np.where(np.arange(512) % 7 == 0, np.nan, -np.arange(512)).astype(F32).reshape(2, 256)
    x[1] = np.nan
    differs, largest = np.zeros((2, 256), bool), np.zeros(2, F32)
    launch((1,), kernel, x, differs, largest)
    assert (differs == np.isnan(x)).all()
    assert_equal(largest, [-1, np.nan])


@ct.kernel
def running_totals(x, y, count: ct.Constant[int]):
    total = ct.zeros((16,), ct.float32)
    for i in ct.static_iter(range(count)):
        total += ct.load(x, (2 * i + 1,), (16,)) * (i - 3)
        ct.store(y, (count - 1 - i,), total)
    ct.store(y, (count,), total)


def test_a_long_static_loop_is_rolled_up_again(backend):
    x, y = np.arange(3200, dtype=np.float32) % 7, np.zeros(101 * 16, np.float32)
    anytile.launch(None, (1,), running_totals, (x, y, 100), backend=backend)
    totals = np.cumsum(x.reshape(200, 16)[1::2] * np.arange(-3, 97)[:, None], 0)
    np.testing.assert_array_equal(y.reshape(101, 16), [*totals[::-1], totals[-1]])
    text = anytile.explain(None, (1,), running_totals, (x, y, 100), target="opencl").text
    assert 1 <= text.count("load f32[16]") < 10
