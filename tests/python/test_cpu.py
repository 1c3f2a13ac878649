"""The CPU's fast paths, at sizes that reach them."""

import ml_dtypes
import numpy as np
import pytest
from cuda import tile as ct

import anytile
import kernels
from views import BF16, F16, F32, Placed

ZERO = ct.PaddingMode.ZERO
Size = ct.Constant[int]
random = np.random.default_rng(6)


def run(grid, kernel, *args):
    anytile.launch(None, grid, kernel, args, backend="cpu")


def integers(*shape, dtype=F32):
    return random.integers(-3, 4, shape).astype(dtype)


def blocks(shape, *tile):
    return tuple(-(-extent // step) for extent, step in zip(shape, tile, strict=True))


def assert_same_bits(actual, expected):
    is_nan = np.isnan(expected.astype(F32))
    assert (np.isnan(actual.astype(F32)) == is_nan).all()
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_cached_operands_are_never_stale(dtype):
    # The loop is longer than a line of the operand cache, the grid has several rasterisation groups, the
    # edges are ragged, and the operands change between launches.
    a, b, c = integers(170, 9000, dtype=dtype), integers(9000, 100, dtype=dtype), np.empty((170, 100), F32)
    for _ in range(3):
        a[:], b[:], c[:] = integers(*a.shape), integers(*b.shape), np.nan
        run(blocks(c.shape, 32, 32), kernels.matmul, a, b, c, 32, 32, 32)
        np.testing.assert_array_equal(c, a.astype(F32) @ b.astype(F32))


def test_operands_at_one_address_differ_by_their_edges():
    a, b = np.broadcast_to(integers(1, 72), (40, 72)), integers(72, 40)
    c = np.empty((48, 40), F32)
    run((9,), kernels.matmul_grouped_order, a, b, c, 16, 16, 16)
    np.testing.assert_array_equal(c, np.vstack([a @ b, np.zeros((8, 40))]))


@ct.kernel
def scaled_matmul(a, b, scales, c, totals):
    """B differs between tile blocks, and `totals` uses the part of the accumulator that is outside `c`."""
    i, j = ct.bid(0), ct.bid(1)
    total = ct.ones((16, 16), ct.float32)
    for k in range(ct.num_tiles(a, 1, (16, 16))):
        right = ct.load(b, (k, j), (16, 16)) * ct.load(scales, (i,), ())
        total = ct.mma(ct.load(a, (i, k), (16, 16)), right, total)
    ct.store(c, (i, j), total)
    ct.store(totals, (i, j), ct.sum(total))


def test_an_mma_skips_only_what_nothing_uses():
    a, b, scales = integers(48, 80), integers(80, 32), np.array([1, 2, 3], F32)
    c, totals = np.empty((34, 17), F32), np.empty((3, 2), F32)
    run((3, 2), scaled_matmul, a, b, scales, c, totals)
    expected = 1 + (a @ b) * scales.repeat(16)[:, None]
    np.testing.assert_array_equal(c, expected[:34, :17])
    np.testing.assert_array_equal(totals, expected.reshape(3, 16, 2, 16).sum((1, 3)))


@ct.kernel
def row_statistics(x, centred, largest, least, running, rows: Size, columns: Size):
    index = (ct.bid(0), 0)
    tile = ct.load(x, index, (rows, columns), padding_mode=ZERO)
    thirds = tile * 6 / 2
    high, low = ct.max(thirds, 1, keepdims=True), ct.min(thirds, 1, keepdims=True)
    sums = ct.cumsum(thirds - low, 1)
    ct.store(centred, index, thirds - ct.sum(thirds, 1, keepdims=True) + high)
    ct.store(largest, index, high)
    ct.store(least, index, low)
    ct.store(running, index, sums)


@pytest.mark.parametrize("tile", [(64, 256), (4, 4096), (1024, 16)], ids=str)
@pytest.mark.parametrize("kind", ["dense", "transposed"])
def test_large_tiles_go_through_reductions_in_strips(tile, kind):
    x = Placed(integers(2 * tile[0] - 3, tile[1] - 5), kind).view
    outputs = {
        backend: [np.full(shape, np.nan, F32) for shape in (x.shape, (len(x), 1), (len(x), 1), x.shape)]
        for backend in ("check", "cpu")
    }
    for backend, arrays in outputs.items():
        anytile.launch(None, (2,), row_statistics, (x, *arrays, *tile), backend=backend)
    for actual, expected in zip(outputs["cpu"], outputs["check"], strict=True):
        assert_same_bits(actual, expected)


@ct.kernel
def extremes(x, largest, least, total):
    tile = ct.load(x, (0, 0), (8, 64))
    ct.store(largest, (0,), ct.max(tile, 1))
    ct.store(least, (0,), ct.min(tile, 1))
    ct.store(total, (0,), ct.sum(tile, 1))


def test_row_reductions_keep_nan_infinity_and_the_sign_of_zero():
    nan, inf = np.nan, np.inf
    fills_and_exceptions = [
        (-0.0, 0),
        (0, -0.0),
        (-0.0, -0.0),
        (nan, nan),
        (nan, -inf),
        (-inf, nan),
        (2, nan),
        (1, inf),
    ]
    x = np.array([[fill] * 37 + [other] + [fill] * 26 for fill, other in fills_and_exceptions], F32)
    outputs = np.empty((2, 3, 8), F32)
    for backend, arrays in zip(("cpu", "check"), outputs, strict=True):
        anytile.launch(None, (1,), extremes, (x, *arrays), backend=backend)
    assert_same_bits(*outputs)


@pytest.mark.parametrize("dtype", [np.uint8, F16, F32, np.float64])
@pytest.mark.parametrize("tile", [(64, 32), (4, 8)], ids=str)
def test_transposes_of_every_width(dtype, tile):
    x, y = random.integers(0, 256, (150, 70)).astype(dtype), np.empty((70, 150), dtype)
    run(blocks(x.shape, *tile), kernels.transpose, x, y, *tile)
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize(
    ("kernel", "offset"), [(kernels.vector_add, 0), (kernels.vector_add, 3), (kernels.vector_add_gather, 5)]
)
def test_streamed_stores_write_all_and_nothing_else(kernel, offset):
    size = (1 << 23) + 77
    a, memory = np.arange(size, dtype=F32), np.zeros(size + 64, F32)
    start = -memory.ctypes.data % 64 // 4 + offset
    run(blocks([size], 2048), kernel, a, a, memory[start : start + size], 2048)
    assert (memory[start : start + size] == 2 * a).all()
    assert not memory[:start].any()
    assert not memory[start + size :].any()


def test_a_streamed_transpose():
    x = np.arange(3001 * 2900, dtype=F32).reshape(3001, 2900)
    y = np.empty(x.shape[::-1], F32)
    run(blocks(x.shape, 64, 64), kernels.transpose, x, y, 64, 64)
    assert (y == x.T).all()


@ct.kernel
def convert(x, y):
    ct.store(y, (ct.bid(0),), ct.load(x, (ct.bid(0),), (2048,)).astype(y.dtype))


@pytest.mark.parametrize("narrow", [F16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_bulk_conversions_round_every_tie_as_check_does(narrow):
    codes = np.arange(256 ** np.dtype(narrow).itemsize).astype(f"u{np.dtype(narrow).itemsize}").view(narrow)
    wide = np.empty(len(codes), F32)
    run(blocks(wide.shape, 2048), convert, codes, wide)
    assert_same_bits(wide, codes.astype(F32))
    with np.errstate(invalid="ignore"):
        ties = (wide[1:] + wide[:-1]) / 2
    x = np.concatenate(
        [wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [1e30]], dtype=F32
    )
    outputs = np.empty((2, len(x)), narrow)
    for backend, y in zip(("cpu", "check"), outputs, strict=True):
        anytile.launch(None, blocks(x.shape, 2048), convert, (x, y), backend=backend)
    assert_same_bits(*outputs)


def test_code_for_one_processor_is_never_served_to_another(tmp_path, monkeypatch):
    if "x86-64-v" not in str(anytile.devices()):
        pytest.skip("this processor has only one target")
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    x = np.ones(8, F32)
    for count, target in enumerate(["x86-64-v3", "x86-64"], 1):
        monkeypatch.setenv("ANYTILE_CPU_TARGET", target)
        run((1,), kernels.vector_add.replace_hints(), x, x, x, 8)
        assert (x == 2**count).all()
        assert sum(b"ELF" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()) == count
    monkeypatch.setenv("ANYTILE_CPU_TARGET", "armv8-a")
    with pytest.raises(
        anytile.Error, match="ANYTILE_CPU_TARGET is 'armv8-a', but this processor runs only x86-64, "
    ):
        run((1,), kernels.vector_add.replace_hints(), x, x, x, 8)
