"""Other spellings of the same work give the same results, and reach the same instructions."""

import re

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from views import F16, F32, Placed, output

Int = ct.Constant[int]


@ct.kernel
def gathered_matmul(a, b, c):
    rows, columns = (
        ct.bid(0) * 64 + ct.arange(64, dtype=ct.int32),
        ct.bid(1) * 64 + ct.arange(64, dtype=ct.int32),
    )
    ks, total = ct.arange(32, dtype=ct.int32), ct.zeros((64, 64), ct.float32)
    for _ in range(ct.cdiv(b.shape[0], 32)):
        left = ct.gather(a, (ct.bid(2) + 1, rows[:, None], ks[None, :]))
        total = ct.mma(left, ct.gather(b, (ks[:, None], columns[None, :])), total)
        ks += 32
    ct.scatter(c, (rows[:, None], columns[None, :]), total)


@ct.kernel
def large_matmul(a, b, c, tm: Int, tn: Int):
    total = ct.zeros((tm, tn), ct.float32)
    for k in range(ct.num_tiles(a, 1, (tm, 32))):
        left = ct.load(a, (ct.bid(0), k), (tm, 32), padding_mode=ct.PaddingMode.ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, tn), padding_mode=ct.PaddingMode.ZERO), total)
    ct.store(c, (ct.bid(0), ct.bid(1)), total)


@ct.kernel
def shifted_box(x, y, tiles):
    i = ct.arange(8, dtype=ct.int32)
    ct.store(y, (0, 0), ct.gather(x, ((tiles * 8 + i)[:, None], i[None, :])))


@ct.kernel
def copy_pixels(x, y):
    at = (ct.bid(0), ct.bid(1), 0)
    ct.store(y, at, ct.load(x, at, (16, 64, 4)))


@ct.kernel
def divided_index(x, y, width: Int):
    i = ct.bid(0) * 1024 + ct.arange(1024, dtype=ct.int32)
    at = i // width * width + i % width
    ct.scatter(y, at, ct.gather(x, at))


def integers(shape, dtype):
    return Placed(np.random.default_rng(0).integers(-3, 4, shape).astype(dtype), "dense").view


@pytest.fixture
def compile_ptx(command, ir_file):
    def run(kernel, *args):
        done = command("compile", ir_file(kernel, *args), "--target", "sm_90a", "--emit", "assembly")
        assert not done.stderr
        return done.stdout

    return run


def test_gathered_matmul_with_ragged_edges(launch):
    a, b, c = integers((2, 70, 40), F16), integers((40, 72), F16), output((70, 72), F32, "padded")
    launch((2, 2), gathered_matmul, a, b, c.view)
    np.testing.assert_array_equal(c.result(), a[1].astype(F32) @ b.astype(F32))


@pytest.mark.parametrize("tiles", [-1, 0, 1, 2, 1 << 28, (1 << 29) + 1])
def test_a_box_wraps_and_is_masked_as_its_positions_are(compiling_backend, tiles):
    x, y = integers((12, 8), F32), output((8, 8), F32, "dense")
    anytile.launch(None, (1,), shifted_box, (x, y.view, tiles), backend=compiling_backend)
    rows = (tiles * 8 + np.arange(8)).astype(np.int32)
    np.testing.assert_array_equal(y.result(), [x[i] if 0 <= i < len(x) else np.zeros(8) for i in rows])


def test_a_piece_of_a_large_tile_may_be_outside_its_array(launch):
    a, b, c = integers((264, 40), F16), integers((40, 200), F16), output((264, 200), F32, "padded")
    launch((2, 1), large_matmul, a, b, c.view, 256, 256)
    np.testing.assert_array_equal(c.result(), a.astype(F32) @ b.astype(F32))


@pytest.mark.parametrize(("channels", "kind"), [(4, "dense"), (3, "dense"), (4, "strided"), (4, "padded")])
def test_pixels(launch, channels, kind):
    x = integers((20, 70, channels), np.int8)
    y = Placed(np.zeros_like(x), kind)
    launch((2, 2), copy_pixels, x, y.view)
    np.testing.assert_array_equal(y.result(), x)


def test_gathered_boxes_are_copied_by_tma(compile_ptx):
    ptx = compile_ptx(
        gathered_matmul, integers((2, 64, 64), F16), integers((64, 64), F16), integers((64, 64), F32)
    )
    assert "cp.async.bulk.tensor" in ptx
    assert "ld.global" not in ptx


@pytest.mark.parametrize("tile", [(256, 256), (128, 512), (512, 512)])
def test_large_accumulators_stay_in_registers(compile_ptx, tile):
    ptx = compile_ptx(large_matmul, *(integers((64, 64), dtype) for dtype in (F16, F16, F32)), *tile)
    assert "m64n256k16" in ptx
    assert not re.search(r"(?:ld|st)\.(?:global|local)", ptx)


def test_pixels_move_16_bytes_at_a_time(compile_ptx):
    ptx = compile_ptx(copy_pixels, *(integers((16, 64, 4), np.int8) for _ in range(2)))
    assert re.search(r"ld\.global\S*\.v4", ptx)
    assert re.search(r"st\.global\S*\.v4", ptx)


def test_a_divided_index_moves_16_bytes_at_a_time(compile_ptx):
    ptx = compile_ptx(divided_index, *(integers((2048,), F16) for _ in range(2)), 192)
    accesses = re.findall(r"(?:ld|st)\.global\S*", ptx)
    assert accesses
    assert all(".v4." in access for access in accesses)
