"""The example kernels on every backend, over types, tiles, sizes and views."""

import numpy as np
import pytest

import anytile
import kernels
from views import BF16, F16, F32, Placed, assert_equal, grid_for, normal, output, small_integers


def check_add(launch, kernel, dtype, shape, tile, kinds):
    a, b = normal(1, shape, dtype), normal(2, shape, dtype)
    c = output(shape, dtype, kinds[2])
    launch(grid_for(shape, tile), kernel, Placed(a, kinds[0]).view, Placed(b, kinds[1]).view, c.view, *tile)
    assert_equal(c.result(), a + b)


@pytest.mark.parametrize("kernel", [kernels.vector_add, kernels.vector_add_gather], ids=["load", "gather"])
@pytest.mark.parametrize(
    ("dtype", "size", "tile", "kinds"),
    [
        (F32, 4096, 1024, "dense dense dense"),
        (F32, 5, 1, "dense strided dense"),
        (F32, 1001, 256, "misaligned reversed strided"),
        (F16, 3001, 2048, "dense dense dense"),
        (F16, 100, 8, "strided dense misaligned"),
        (BF16, 1, 64, "dense dense dense"),
        (BF16, 70000, 65536, "dense misaligned dense"),
        (F32, 2**20 + 3, 2**20, "dense dense dense"),
    ],
    ids=str,
)
def test_vector_add(launch, kernel, dtype, size, tile, kinds):
    check_add(launch, kernel, dtype, (size,), (tile,), kinds.split())


@pytest.mark.parametrize(
    ("dtype", "shape", "tile", "kinds"),
    [
        (F32, (64, 128), (32, 32), "dense dense dense"),
        (F32, (37, 53), (16, 64), "transposed padded dense"),
        (F16, (70, 45), (64, 32), "padded padded padded"),
        (F16, (3, 9), (1, 2), "strided misaligned reversed"),
        (BF16, (128, 64), (64, 64), "transposed transposed dense"),
        (BF16, (200, 1), (128, 1), "dense dense transposed"),
    ],
    ids=str,
)
def test_matrix_add(launch, dtype, shape, tile, kinds):
    check_add(launch, kernels.matrix_add_gather, dtype, shape, tile, kinds.split())


@pytest.mark.parametrize(
    ("name", "dtype", "size", "tile", "kinds"),
    [
        ("matmul", BF16, (256, 256, 192), (128, 256, 64), "dense dense dense"),
        ("matmul", F16, (130, 75, 99), (128, 128, 64), "padded padded padded"),
        ("matmul", F16, (136, 72, 104), (64, 64, 32), "transposed transposed dense"),
        ("matmul", BF16, (72, 40, 56), (64, 16, 16), "transposed dense transposed"),
        ("matmul", BF16, (264, 40, 136), (256, 32, 128), "dense transposed strided"),
        ("matmul", F16, (64, 520, 32), (64, 512, 16), "dense dense dense"),
        ("matmul", F16, (256, 256, 32), (256, 256, 32), "dense dense dense"),
        ("matmul", BF16, (100, 70, 50), (64, 64, 64), "misaligned strided misaligned"),
        ("matmul", F16, (100, 72, 48), (128, 32, 32), "reversed dense dense"),
        ("matmul", F16, (33, 17, 40), (16, 16, 8), "dense dense dense"),
        ("matmul", BF16, (3, 2, 5), (1, 1, 1), "dense dense dense"),
        ("matmul", BF16, (64, 64, 0), (64, 64, 64), "dense dense dense"),
        ("matmul", F16, (64, 128, 600), (128, 128, 512), "dense dense dense"),
        ("matmul", F32, (130, 140, 70), (128, 128, 32), "dense padded dense"),
        ("matmul", F32, (40, 9, 33), (32, 4, 16), "transposed reversed strided"),
        ("matmul", F32, (100, 60, 300), (128, 256, 256), "dense dense dense"),
        ("matmul_grouped_order", BF16, (1100, 136, 72), (64, 128, 64), "dense dense dense"),
        ("matmul_grouped_order", F32, (150, 20, 10), (8, 8, 8), "misaligned dense transposed"),
        ("matmul_transposed", F16, (128, 264, 128), (128, 128, 64), "dense dense dense"),
        ("matmul_transposed", BF16, (70, 64, 50), (64, 32, 32), "strided transposed dense"),
        ("matmul_transposed", F32, (70, 50, 60), (64, 64, 16), "dense dense dense"),
    ],
    ids=str,
)
def test_matmul(launch, name, dtype, size, tile, kinds):
    m, n, k = size
    a, b = small_integers(1, (m, k), dtype), small_integers(2, (k, n), dtype)
    kinds = kinds.split()
    c = output((m, n), dtype, kinds[2])
    grid = grid_for((m, n), tile)
    launch(
        (grid[0] * grid[1],) if name == "matmul_grouped_order" else grid,
        getattr(kernels, name),
        Placed(a, kinds[0]).view,
        Placed(b.T if name == "matmul_transposed" else b, kinds[1]).view,
        c.view,
        *tile,
    )
    assert_equal(c.result(), (a.astype(F32) @ b.astype(F32)).astype(dtype))


def test_matmul_converts_an_operand_and_accumulates_in_f32(launch):
    a, b = small_integers(1, (130, 200), BF16), small_integers(2, (200, 72), F32)
    c = output((130, 72), F32, "dense")
    launch((2,), kernels.matmul_grouped_order, a, b, c.view, 128, 128, 64)
    assert_equal(c.result(), a.astype(F32) @ b)


def test_f32_mma_is_not_rounded_to_tf32(launch):
    a, c = np.full((64, 64), 1 + 2**-20, F32), np.zeros((64, 64), F32)
    launch((1, 1), kernels.matmul, a, np.eye(64, dtype=F32), c, 64, 64, 32)
    assert_equal(c, a)


@pytest.mark.parametrize(
    ("dtype", "shape", "tile", "kinds"),
    [
        (BF16, (5, 4096), (1, 4096), "dense dense"),
        (F32, (7, 1000), (1, 1024), "misaligned strided"),
        (F16, (19, 50), (8, 64), "padded transposed"),
        (F32, (70, 3), (64, 4), "transposed reversed"),
        (F32, (3, 1), (1, 1), "dense dense"),
        (F32, (2, 30001), (1, 32768), "padded padded"),
    ],
    ids=str,
)
def test_softmax(launch, dtype, shape, tile, kinds):
    x = normal(3, shape, dtype)
    y = output(shape, dtype, kinds.split()[1])
    launch(grid_for(shape, tile[:1]), kernels.softmax, Placed(x, kinds.split()[0]).view, y.view, *tile)
    weights = np.exp(x.astype(np.float64))
    anytile.assert_close(y.result(), weights / weights.sum(1, keepdims=True), atol=0)
