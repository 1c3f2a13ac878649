"""Times that are estimated with no GPU, and the advice and tuning that follow from them."""

import re

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import anytile
import kernels
from views import BF16, F16, F32


@pytest.fixture
def explain(monkeypatch):
    monkeypatch.setenv("ANYTILE_NVRTC", "/none")  # It only refines the occupancy, and takes far longer.

    def run(kernel, grid, *args, target="sm_90a"):
        return re.sub(" +", " ", anytile.explain(None, grid, kernel, args, target=target).text)

    return run


def estimate_in(text):
    number, prefix, bound = re.search(r"Estimate (\S+) ([um])s on one .*, bound by (.*);", text).groups()
    return float(number) * {"u": 1e-6, "m": 1e-3}[prefix], bound


def advice_in(text):
    return re.findall(r"^ \S+: (.*?), because", text.partition("What to change")[2], re.M)


def matmul_arguments(m, n, k, dtype=BF16):
    return np.zeros((m, k), dtype), np.zeros((k, n), dtype), np.zeros((m, n), BF16)


def test_a_large_matmul_takes_about_what_it_was_measured_to(explain):
    text = explain(kernels.matmul, (32, 16), *matmul_arguments(4096, 4096, 4096), 128, 256, 64)
    assert estimate_in(text) == (pytest.approx(2 * 4096**3 / 690e12, 0.15), "the tensor cores")
    assert "No fast path was skipped" in text


@pytest.mark.parametrize(("target", "rate"), [("sm_90a", 3.05e12), ("sm_80", 1.8e12), ("gfx942", 4.8e12)])
def test_a_long_addition_is_bound_by_memory(explain, target, rate):
    arrays = [np.zeros(2**26, F32) for _ in range(3)]
    text = explain(kernels.vector_add, (2**14,), *arrays, 4096, target=target)
    assert estimate_in(text) == (pytest.approx(3 * arrays[0].nbytes / rate, 0.15), "memory bandwidth")


def test_a_small_grid_is_named(explain):
    text = explain(kernels.matmul, (4, 2), *matmul_arguments(512, 512, 65536), 128, 256, 64)
    assert advice_in(text) == ["the grid is too small for the GPU"]
    assert re.search(
        r"it has 8 CTAs, and the 132 multiprocessors.*\n.*\n It costs about .*, 9\d% of the time", text
    )


@ct.kernel
def dequantising_matmul(x, packed, scales, out):
    j, total = ct.bid(0), ct.zeros((16, 128), ct.float32)
    for k in range(ct.num_tiles(x, 1, (16, 128))):
        rows, columns = 128 * k + ct.arange(128, dtype=ct.int32), 128 * j + ct.arange(128, dtype=ct.int32)
        pairs = ct.gather(packed, (rows[:, None] // 2, columns[None, :])).astype(ct.int32)
        codes = (pairs >> rows[:, None] % 2 * 4) & 15
        weights = ((codes.astype(ct.float32) - 8) * ct.load(scales, (k, j), (1, 128))).astype(ct.float16)
        total = ct.mma(ct.load(x, (0, k), (16, 128)), weights, total)
    ct.store(out, (0, j), total.astype(out.dtype))


@pytest.mark.parametrize(
    ("n", "first"), [(4096, "the grid is too small"), (132 * 128, "each trip of the loop converts")]
)
def test_the_costliest_advice_comes_first(explain, n, first):
    arrays = (
        np.zeros((16, 4096), F16),
        np.zeros((2048, n), np.uint8),
        np.zeros((32, n), F32),
        np.zeros((16, n), F16),
    )
    text = explain(dequantising_matmul, (n // 128,), *arrays)
    assert advice_in(text)[0].startswith(first)
    assert "each trip of the loop converts 16384 numbers to f16" in advice_in(text)
    shares = [int(share) for share in re.findall(r"(\d+)% of the time\.", text)]
    assert shares == sorted(shares, reverse=True)
    assert "pad the array" not in text


@ct.kernel
def follow_links(links, out, steps: int):
    places = ct.arange(64, dtype=ct.int32)
    for _ in range(steps):
        places = ct.gather(links, places)
    ct.store(out, (ct.bid(0),), places)


def test_a_load_that_each_trip_waits_for_is_named(explain):
    text = explain(follow_links, (8192,), np.zeros(64, np.int32), np.zeros(2**19, np.int32), 100)
    assert estimate_in(text)[1] == "latency"
    assert advice_in(text)[0].startswith("the load is not started ahead")


def test_a_kernel_far_below_the_roofline_always_gets_advice(explain):
    text = explain(kernels.vector_add, (2**20,), *(np.zeros(2**23, F32) for _ in range(3)), 8)
    assert advice_in(text)[0].startswith("the kernel is held back by")


def test_fp8_operands_are_not_called_f32(explain):
    text = explain(
        kernels.matmul, (64, 64), *matmul_arguments(512, 512, 512, ml_dtypes.float8_e4m3fn), 8, 8, 8
    )
    assert advice_in(text)[0] == "the MMA does not use tensor cores"
    assert "operands are f32" not in text


def test_an_fp8_operand_that_is_stored_across_k_is_named(explain):
    a, b, c = matmul_arguments(4096, 4096, 4096, ml_dtypes.float8_e4m3fn)
    assert "store its array with K as the contiguous axis" in explain(
        kernels.matmul, (32, 32), a, b, c, 128, 128, 128
    )
    assert "contiguous axis" not in explain(kernels.matmul, (32, 32), a, b.T, c, 128, 128, 128)


def test_a_stride_costs_the_sectors_that_it_touches(explain):
    dense, strided = np.zeros(2**23, F32), np.zeros(2**27, F32)[::16]
    text = explain(kernels.vector_add, (2**13,), strided, dense, dense.copy(), 1024)
    assert estimate_in(text)[0] == pytest.approx(2**23 * (32 + 4 + 4) / 3e12, 0.4)
    assert "moves 4 bytes at a time" in advice_in(text)[0]


@ct.kernel
def copy_even_tiles(x, out):
    if ct.bid(0) % 2 == 0:
        ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (256,)))


@pytest.mark.parametrize("blocks", [1026, 4096, 4098])
def test_the_sample_of_blocks_has_even_and_odd_ones(explain, blocks):
    text = explain(copy_even_tiles, (blocks,), np.zeros(blocks * 256, F32), np.zeros(blocks * 256, F32))
    assert float(re.search(r"Traffic (\S+) MB", text)[1]) == pytest.approx(blocks * 1024 / 1e6, 0.02)


@ct.kernel
def copy_from(x, out, start: int):
    ct.store(out, (0,), ct.gather(x, start + ct.arange(1024, dtype=ct.int32)))


def test_an_aligned_array_is_not_blamed_for_its_indices(explain):
    text = explain(copy_from, (1,), np.zeros(4096, F32), np.zeros(1024, F32), 3)
    assert "say so with `assume_divisible_by`" in text
    assert "pass an array" not in text


def tune_for(target, a, b, c, tiles):
    def grid(tile):
        return ct.cdiv(len(a), tile[0]), ct.cdiv(b.shape[1], tile[1])

    return anytile.tune(
        None, grid, kernels.matmul, lambda tile: (a, b, c, *tile), tiles, choices=[{}], target=target
    )


def test_tuning_for_an_absent_gpu_runs_nothing_and_follows_the_sizes():
    small, large = (64, 64, 64), (128, 256, 64)
    for sizes, best in [((4096, 4096, 4096), large), ((512, 512, 8192), small)]:
        a, b, c = matmul_arguments(*sizes)
        c[0, 0] = 1
        trials = tune_for("sm_90a", a, b, c, [small, large])
        assert trials[0].configuration == best
        assert trials[0].seconds < trials[1].seconds < 1e-3
        assert c[0, 0] == 1


def test_a_target_with_no_model_is_refused():
    with pytest.raises(anytile.Error, match="cannot be estimated for x86-64, only for sm_75"):
        tune_for("x86-64", *matmul_arguments(64, 64, 64), [(64, 64, 64)])
