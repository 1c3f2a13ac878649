"""mma.sync, MFMA and WMMA: emulated from the vendors' lane maps, and on a GPU as older PTX."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import anytile
import kernels
import mma_kernels
from conftest import require
from views import BF16, F16, F32, assert_equal, grid_for, normal, small_integers

FP8 = ml_dtypes.float8_e4m3fn
TARGETS = [
    *(f"opencl-{gpu}" for gpu in ("sm_75", "sm_89", "gfx90a", "gfx942", "gfx1100")),
    *(f"compute_{capability}" for capability in (75, 80, 89)),
]


def on(*emulated):
    """Emulation compiles slowly, so each test names the GPUs that it tells apart."""
    chosen = [name for name in TARGETS if name.startswith("compute") or name.endswith(emulated)]
    return pytest.mark.parametrize("launch", chosen, indirect=True)


@pytest.fixture
def launch(request, monkeypatch):
    backend = "cuda" if request.param.startswith("compute") else "opencl"
    require(backend)
    monkeypatch.setenv(f"ANYTILE_{backend.upper()}_TARGET", request.param)
    return lambda grid, kernel, *args: anytile.launch(
        None, grid, kernel.replace_hints(), args, backend=backend
    )


def check_matmul(launch, dtype, orders, tile=(32, 32, 32)):
    a, b = small_integers(0, (48, 112), dtype), small_integers(1, (112, 48), dtype)
    c = np.zeros((48, 48), F32)
    factors = np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1])
    launch(grid_for(c.shape, tile[:2]), kernels.matmul_low_precision, *factors, c, False, *tile)
    assert_equal(c, a.astype(F32) @ b.astype(F32))


@on("sm_75", "sm_89", "gfx90a", "gfx1100")
def test_f16(launch):
    check_matmul(launch, F16, "CC", (64, 64, 32))


@on("sm_89", "gfx942", "gfx1100")
def test_bf16_in_the_other_order(launch):
    check_matmul(launch, BF16, "FF")


@on("sm_89", "gfx90a")
def test_tf32(launch):
    a, b = small_integers(0, (32, 48), F32), small_integers(1, (48, 32), F32)
    tied, c = np.where(a == 2, 2 + 2**-10, a), np.zeros((32, 32), F32)
    launch((1, 1), kernels.matmul_low_precision, tied, b * F32.type(1 - 2**-14), c, False, 32, 32, 16)
    assert_equal(c, a @ b)


@on("sm_89", "gfx942")
def test_fp8(launch):
    check_matmul(launch, FP8, "CF")


@on("sm_75", "sm_89", "gfx90a", "gfx942", "gfx1100")
def test_i8(launch):
    a, b = small_integers(0, (16, 128), "int8"), small_integers(1, (128, 64), "int8")
    c = np.zeros((16, 64), np.int32)
    launch((1,), mma_kernels.in_the_outputs_type, a, b, c, 16)
    assert_equal(c, a.astype(np.int32) @ b)


@on("gfx1100")
def test_one_unsigned_factor(launch):
    a, b = small_integers(0, (16, 64), "uint8") + 200, small_integers(1, (64, 64), "int8")
    c = np.zeros((16, 64), np.int32)
    launch((1,), mma_kernels.in_the_outputs_type, a, b, c, 16)
    assert_equal(c, a.astype(np.int32) @ b)


@on("sm_89", "gfx90a")
def test_causal_attention(launch):
    q, k, v = (normal(seed, (1, 72, 16), F16) for seed in range(3))
    out = np.zeros_like(q)
    launch((2, 1), kernels.attention, q, k, v, out, 16, True, 64, 16)
    weights = np.tril(np.exp(q.astype(F32) @ k.astype(F32).swapaxes(1, 2) / 4))
    anytile.assert_close(out, weights / weights.sum(2, keepdims=True) @ v.astype(F32))


@ct.kernel
def chosen_rows(a, rows, b, blocks, c, start, stop):
    """Gathers its first factor, looks up its second, and runs its loop twice."""
    picked = ct.load(rows, (0,), (16,))[:, None]
    total = ct.zeros((16, 16), ct.float32)
    for _ in range(2):
        for k in range(start, stop, 2):
            left = ct.gather(a, (picked, k * 16 + ct.arange(16, dtype=ct.int32)[None, :]))
            total = ct.mma(left, ct.load(b, (ct.load(blocks, (k,), ()), 0), (16, 16)), total)
    ct.store(c, (0, 0), total)


@on("sm_89", "gfx1100")
@pytest.mark.parametrize(("start", "stop"), [(1, 1), (1, 2), (0, 5), (1, 16)])
def test_gathers_and_table_entries_are_copied_ahead(launch, start, stop):
    a, b = small_integers(0, (40, 256), F16), small_integers(1, (256, 16), F16)
    rows, blocks = np.arange(39, 7, -2, np.int32), np.arange(15, -1, -1, np.int32)
    c = np.zeros((16, 16), F32)
    launch((1,), chosen_rows, a, rows, b, blocks, c, start, stop)
    left, right = a[rows].reshape(16, 16, 16)[:, start:stop:2], b.reshape(16, 16, 16)[blocks[start:stop:2]]
    assert_equal(c, 2 * np.einsum("iks,ksj->ij", left.astype(F32), right.astype(F32)))
