import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import anytile
import kernels
import mma_kernels
from views import BF16, F16, F32, assert_equal, grid_for, normal, small_integers


@pytest.mark.parametrize(("k", "steps"), [(24, 1), (256, 0), (256, 2), (200, 4), (1280, 20)])
def test_loop_shorter_or_longer_than_its_pipeline(launch, k, steps):
    a, b = small_integers(0, (128, k), F16), small_integers(1, (k, 128), F16)
    c = np.zeros((256, 128), F32)
    launch((2,), mma_kernels.some_steps, a, b, c, steps)
    assert_equal(c, np.tile(3 + a[:, : 64 * steps].astype(F32) @ b[: 64 * steps], (2, 1)))


def test_two_mmas_share_an_operand_and_an_epilogue(launch):
    x, w, v = (small_integers(i, shape, BF16) for i, shape in enumerate([(200, 104), (104, 72), (72, 104)]))
    bias, residual = small_integers(3, 72, F32), small_integers(4, (200, 72), F32)
    out = np.zeros((200, 72), F32)
    launch((2, 2), mma_kernels.gated, x, w, v, bias, residual, out)
    x, w, v = (array.astype(F32) for array in (x, w, v))
    assert_equal(out, np.maximum(x @ w + bias, 0) * (x @ v.T) + residual)


def test_persistent_blocks_with_loaded_bounds_and_a_broadcast_batch(launch):
    a = small_integers(0, (5, 64, 320), F16)
    b = np.broadcast_to(small_integers(1, (320, 64), F16), (5, 320, 64))
    lengths, c = np.int32([3, 0, 10, 1, 7]), np.zeros((5, 64, 64), F32)
    launch((3,), mma_kernels.persistent_batch, a, b, lengths, c)
    assert_equal(c, [a[i, :, : 32 * n].astype(F32) @ b[i, : 32 * n] for i, n in enumerate(lengths)])


@pytest.mark.parametrize("tile", [(128, 64, 64), (16, 16, 32)], ids=str)
def test_attention(launch, tile):
    q, k, v = (normal(seed, (2, 256, tile[2]), F16) for seed in range(3))
    out = np.zeros_like(q)
    launch((256 // tile[0], 2), mma_kernels.attention, q, k, v, out, *tile)
    weights = np.exp(q.astype(F32) @ k.astype(F32).swapaxes(1, 2) / tile[2] ** 0.5)
    anytile.assert_close(out, weights / weights.sum(2, keepdims=True) @ v)


def test_operands_with_one_element_for_each_thread_and_no_warps(opencl, monkeypatch):
    monkeypatch.setenv("ANYTILE_OPENCL_TARGET", "opencl")
    a, b, c = small_integers(0, (16, 2), F16), small_integers(1, (2, 16), F16), np.zeros((16, 16), F32)
    anytile.launch(None, (1, 1), kernels.matmul, (a, b, c, 16, 16, 2), backend="opencl")
    assert_equal(c, a.astype(F32) @ b)


def test_a_narrow_mma_of_one_element(launch):
    a, b, c = np.full((1, 1, 4), 2, F16), np.full((1, 4, 1), 3, F16), np.ones((1, 1, 1), F16)

    @ct.kernel
    def kernel(a, b, c):
        operands = ct.load(a, (0, 0, 0), (1, 1, 4)), ct.load(b, (0, 0, 0), (1, 4, 1))
        ct.store(c, (0, 0, 0), ct.mma(*operands, ct.load(c, (0, 0, 0), (1, 1, 1))))

    launch((1,), kernel, a, b, c)
    assert c.item() == 25


def test_tf32_operands_are_rounded_to_nearest(launch):
    a, b, c = small_integers(0, (64, 72), F32), small_integers(1, (72, 64), F32), np.zeros((64, 64), F32)
    launch((1,), mma_kernels.tf32, a * F32.type(1 - 2**-14), b, c)
    assert_equal(c, a @ b)


@pytest.mark.parametrize(
    ("operand", "accumulator"), [("int8", "int32"), ("float64", "float64"), ("float16", "float16")]
)
def test_batched_mma(launch, operand, accumulator):
    a, b = small_integers(0, (4, 16, 8), operand), small_integers(1, (4, 8, 32), operand)
    c = small_integers(2, (4, 16, 32), accumulator)
    expected = c + a.astype(F32) @ b
    launch((1,), mma_kernels.batch_at_once, a, b, c)
    assert_equal(c, expected)


def test_result_stored_over_its_own_operand(launch):
    a, b = small_integers(0, (128, 64), F16), small_integers(1, (64, 64), F16)
    expected = a.astype(F32) @ b
    launch((2,), kernels.matmul, a, b, a, 64, 64, 64)
    assert_equal(a, expected)


def test_block_scaled_mma(launch):
    @ct.kernel
    def kernel(a, a_scales, b, b_scales, c):
        left, left_scales = ct.load(a, (0, 0), (16, 64)), ct.load(a_scales, (0, 0), (16, 2))
        right, right_scales = ct.load(b, (0, 0), (64, 32)), ct.load(b_scales, (0, 0), (2, 32))
        ct.store(
            c, (0, 0), ct.mma_scaled(left, left_scales, right, right_scales, ct.ones((16, 32), ct.float32))
        )

    a, b = (
        small_integers(0, (16, 64), ml_dtypes.float8_e4m3fn),
        small_integers(1, (64, 32), ml_dtypes.float8_e4m3fn),
    )
    a_scales, b_scales = 2 ** small_integers(2, (16, 2), F32), 2 ** small_integers(3, (2, 32), F32)
    c, scale = np.zeros((16, 32), F32), ml_dtypes.float8_e8m0fnu
    launch((1,), kernel, a, a_scales.astype(scale), b, b_scales.astype(scale), c)
    assert_equal(c, 1 + (a.astype(F32) * a_scales.repeat(32, 1)) @ (b.astype(F32) * b_scales.repeat(32, 0)))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("transposed", [False, True])
def test_fp8_mma_keeps_small_terms_beside_a_large_accumulator(launch, name, transposed):
    a, b = small_integers(0, (128, 512), F32), small_integers(1, (512, 256), F32)
    a[:, :128], b[:128] = 64, 64
    operands = [a, b.T.copy() if transposed else b]
    kernel, c = kernels.matmul_transposed if transposed else kernels.matmul, np.zeros((128, 256), F32)
    launch((1, 1), kernel, *(x.astype(getattr(ml_dtypes, name)) for x in operands), c, 128, 256, 128)
    assert_equal(c, a @ b)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("length", "tile"), [(40, (128, 64)), (200, (128, 64)), (264, (256, 32))], ids=str)
def test_attention_with_a_mask_and_a_ragged_length(launch, causal, length, tile):
    q, k, v = (normal(seed, (2, length, 32), BF16) for seed in range(3))
    out = np.zeros_like(q)
    launch((-(-length // tile[0]), 2), kernels.attention, q, k, v, out, 32, causal, *tile)
    weights = np.exp(q.astype(F32) @ k.astype(F32).swapaxes(1, 2) / 32**0.5)
    weights = np.tril(weights) if causal else weights
    anytile.assert_close(out, weights / weights.sum(2, keepdims=True) @ v.astype(F32))


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("tile", [(128, 64), (32, 32)], ids=str)
def test_tf32_ties_round_to_even_in_every_operand_order(launch, orders, tile):
    a, b = small_integers(0, (128, 64), F32), small_integers(1, (64, 64), F32)
    tied, c = np.where(a == 2, 2 + 2**-10, np.where(a == 3, 3 - 2**-10, a)), np.zeros((128, 64), F32)
    operands = np.asarray(tied, order=orders[0]), np.asarray(b, order=orders[1])
    launch(grid_for(c.shape, tile), kernels.matmul_low_precision, *operands, c, False, *tile, 32)
    assert_equal(c, a @ b)


@pytest.mark.parametrize(
    ("first", "second", "accumulator", "rows"),
    [("int8", "int8", "int32", 64), ("uint8", "int8", "int32", 16), ("float16", "float16", "float16", 16)],
)
def test_integers_and_few_rows_on_tensor_cores(launch, first, second, accumulator, rows):
    a, b = small_integers(0, (rows, 128), first), small_integers(1, (128, 64), second)
    c = np.zeros((rows, 64), accumulator)
    launch((1,), mma_kernels.in_the_outputs_type, a, b, c, rows)
    assert_equal(c, a.astype(F32) @ b.astype(F32))


def test_chain_of_mmas_with_a_barrier_between(launch):
    q, k, v = (small_integers(i, shape, F32) for i, shape in enumerate([(128, 32), (32, 160), (160, 32)]))
    out = np.zeros((128, 32), F32)
    launch((1,), mma_kernels.tf32_chain, q, np.asfortranarray(k), np.asfortranarray(v), out)
    assert_equal(out, q @ k @ v)


@pytest.mark.parametrize("rows", [64, 256])
def test_an_operand_in_registers_lasts_through_a_loop(launch, rows):
    q, k, v = (small_integers(i, shape, F32) for i, shape in enumerate([(rows, 64), (64, 192), (192, 64)]))
    out, scores = np.zeros((rows, 64), F32), (2 * q @ k).reshape(rows, 3, 64)
    launch((1,), mma_kernels.operand_in_registers, q, k, v, out, rows)
    weights = (scores - scores.max(2, keepdims=True)).astype(np.int32) & 3
    assert_equal(out, weights.reshape(rows, 192) @ v)
