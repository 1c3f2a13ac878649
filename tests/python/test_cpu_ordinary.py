"""The CPU's paths for everyday kernels: few rows, halves, wrapping offsets, stencils and long kernels."""

import itertools
import os
import runpy
from random import Random

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from anytile import ops
from views import BF16, F16, F32

ZERO = ct.PaddingMode.ZERO
Size = ct.Constant[int]
random = np.random.default_rng(19)


@pytest.fixture(autouse=True, params=["", "x86-64-v3"])
def target(request, monkeypatch):
    if request.param:
        if "x86-64-v4" not in next(each for each in anytile.devices() if each.backend == "cpu").description:
            pytest.skip("the processor's own target is no wider")
        monkeypatch.setenv("ANYTILE_CPU_TARGET", request.param)


def run(grid, kernel, *args, backend="cpu"):
    anytile.launch(None, grid, kernel, args, backend=backend)


def integers(*shape, dtype=F32):
    return random.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("rows", "k", "dtype"), [(2, 256, F32), (7, 4096 + 70, F32), (40, 576, F32), (5, 600, F16)]
)
def test_few_rows_by_transposed_weights(rows, k, dtype, monkeypatch):
    monkeypatch.setenv("ANYTILE_BACKEND", "cpu")
    x, w = integers(rows, k, dtype=dtype), integers(37, k, dtype=dtype)
    np.testing.assert_array_equal(ops.matmul(x, w.T), x.astype(F32) @ w.astype(F32).T)


@ct.kernel
def by_codes(x, codes, scales, out, rows: Size):
    total = ct.zeros((rows, 32), ct.float32)
    for k in range(ct.num_tiles(x, 1, (rows, 64))):
        scale = ct.load(scales, (0, ct.bid(0)), (1, 32), padding_mode=ZERO)
        weights = (
            (ct.load(codes, (k, ct.bid(0)), (64, 32), padding_mode=ZERO) >> 4).astype(x.dtype) - 8
        ) * scale
        total = ct.mma(ct.load(x, (0, k), (rows, 64), padding_mode=ZERO), weights, total)
    ct.store(out, (0, ct.bid(0)), total)


@pytest.mark.parametrize(("rows", "order"), [(1, "C"), (4, "C"), (1, "F"), (8, "F")])
def test_weights_are_unpacked_in_registers(rows, order):
    x, scales, out = integers(rows, 2500, dtype=F16), integers(1, 70, dtype=F16), np.zeros((rows, 70), F32)
    codes = np.asarray(random.integers(256, size=(2500, 70), dtype=np.uint8), order=order)
    run((3,), by_codes, x, codes, scales, out, rows)
    np.testing.assert_array_equal(out, x.astype(F32) @ (((codes >> 4).astype(F32) - 8) * scales))


@ct.kernel
def multiply_add(a, b, c, out):
    at = (ct.bid(0),)
    ct.store(out, at, ct.load(a, at, (1024,)) * ct.load(b, at, (1024,)) + ct.load(c, at, (1024,)))


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_a_fused_multiply_add_of_halves_rounds_once(dtype):
    # Random bits make many sums whose terms lie far apart, which is where rounding twice goes wrong.
    a, b, c = random.integers(2**16, size=(3, 2**18), dtype=np.uint16).view(dtype)
    a[::2], b[::2] = 1.5, (np.arange(2**17) % 128 / 128 + 1).astype(dtype)
    outs = [np.zeros_like(a) for _ in range(2)]
    for out, backend in zip(outs, ("cpu", "check"), strict=True):
        run((256,), multiply_add, a, b, c, out, backend=backend)
    np.testing.assert_array_equal(*(out.astype(F32) for out in outs))


@ct.kernel
def through_division(x, y, start, width):
    flat = start + ct.bid(0) * 256 + ct.arange(256, dtype=ct.int32)
    places = flat // width * (width + 3) + flat % width
    ct.scatter(y, places, ct.gather(x, places) + 1)


@pytest.mark.parametrize("start", [0, -300, 2**31 - 500])
@pytest.mark.parametrize("width", [1, 7, 256, 1000, -50])
def test_offsets_that_pass_through_a_division(start, width):
    x, y = np.arange(900, dtype=F32), np.zeros(900, F32)
    flat = start + np.arange(1024, dtype=np.int32)
    places = flat // np.int32(width) * np.int32(width + 3) + flat % np.int32(width)
    run((4,), through_division, x, y, start, width)
    np.testing.assert_array_equal(y, np.where(np.isin(np.arange(900), places), x + 1, 0))


@ct.kernel
def shifted(image, out, down, across, depth: Size):
    rows = (ct.bid(0) * 8 + ct.arange(8, dtype=ct.int32) + down)[:, None, None]
    columns = (ct.bid(1) * 32 + ct.arange(32, dtype=ct.int32) + across)[None, :, None]
    ct.store(
        out,
        (ct.bid(0), ct.bid(1), 0),
        ct.gather(image, (rows, columns, ct.arange(depth, dtype=ct.int32)[None, None, :])),
    )


@pytest.mark.parametrize(("depth", "channels", "spare"), [(4, 4, 0), (4, 3, 0), (4, 4, 2), (32, 32, 0)])
@pytest.mark.parametrize("shift", [(-2, 1), (3, -5)])
def test_a_stencil_reads_zeros_past_the_edges(depth, channels, spare, shift):
    image = random.integers(256, size=(30, 100, channels + spare), dtype=np.uint8)[..., :channels]
    out = np.empty(image.shape, np.uint8)
    run((4, 4), shifted, image, out, *shift, depth)
    padded = np.pad(image, ((5, 5), (5, 5), (0, 0)))
    np.testing.assert_array_equal(out, padded[5 + shift[0] :, 5 + shift[1] :][:30, :100])


@ct.kernel
def uneven_steps(x, y):
    for i in ct.static_iter(range(20)):
        tile = ct.load(x, (ct.bid(0), i), (4, 64), padding_mode=ZERO)
        ct.store(y, (ct.bid(0), i), tile * (i * i) + ct.sum(tile, 1, keepdims=True))


def test_the_loops_of_a_long_kernel_become_functions():
    x, y = integers(7, 1280), np.zeros((7, 1280), F32)
    run((2,), uneven_steps, x, y)
    tiles = x.reshape(7, 20, 64)
    np.testing.assert_array_equal(
        y.reshape(tiles.shape), tiles * np.arange(20)[:, None] ** 2 + tiles.sum(2, keepdims=True)
    )


@ct.kernel
def running_products(a, b, out):
    total, count = ct.zeros((32, 32), ct.float32), ct.num_tiles(out, 0, (32, 32))
    for j in range(count):
        row = count - 1 - j
        for k in range(ct.num_tiles(a, 1, (32, 32))):
            total = ct.mma(ct.load(a, (0, k), (32, 32)), ct.load(b, (k, 0), (32, 32)), total)
        ct.store(out, (row, 0), total)


def test_rows_that_one_store_cuts_off_reach_a_later_one():
    a, b, out = integers(32, 64), integers(64, 32), np.zeros((35, 32), F32)
    run((1,), running_products, a, b, out)
    np.testing.assert_array_equal(out, np.concatenate([2 * (a @ b), (a @ b)[:3]]))


def random_index(chance, depth):
    if depth == 0:
        return chance.choice(["i", "i", "(i & 15)", "(i >> 4)", "(i + m)", "(i % 32)"])
    x, y = random_index(chance, depth - 1), random_index(chance, chance.randrange(depth))
    return "({})".format(
        chance.choice(
            [f"{x} - {y}", f"{x} + {y}", f"{x} - m", f"{x} - 3", f"{x} % n", f"{x} // n", f"{x} & 63"]
        )
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANYTILE_TEST_SEEDS", "3"))))
def test_random_offsets_and_masks(seed, tmp_path):
    chance = Random(seed)
    masks = [
        f"{random_index(chance, chance.randint(1, 2))} {chance.choice(['>= 0', '< n', '< 0', '>= m'])}"
        for _ in range(5)
    ]
    places = [chance.choice(["i", "i + m", random_index(chance, 2)]) for _ in range(6)]
    lines = [
        "import cuda.tile as ct",
        "@ct.kernel",
        "def kernel(x, y, m, n):",
        "    i = ct.arange(256, dtype=ct.int32)",
    ]
    for row, (place, mask) in enumerate(
        zip(["i", *places], ["(i & 15) - (i >> 4) >= 0", *masks], strict=False)
    ):
        lines.append(f"    ct.scatter(y, i + {512 * row}, ct.gather(x, {place}, mask={mask}))")
        lines.append(f"    ct.scatter(y, i + {512 * row + 256}, ct.astype(i, ct.float32), mask={mask})")
    (tmp_path / "k.py").write_text("\n".join(lines))
    kernel, x = runpy.run_path(str(tmp_path / "k.py"))["kernel"], np.arange(1, 301, dtype=F32)
    for m, n in itertools.product([0, 5, -70], [1, 24, 1000, -9]):
        results = np.zeros((2, 3072), F32)
        for y, backend in zip(results, ("cpu", "check"), strict=True):
            run((1,), kernel, x, y, m, n, backend=backend)
        np.testing.assert_array_equal(*results, "\n".join(lines))
