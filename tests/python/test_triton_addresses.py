"""Triton's pointer arithmetic becomes vector and view accesses only where that is right for the launch."""

import re

import numpy as np
import pytest

import anytile

pytest.importorskip("triton")
import kernels_in_triton as kernels

F16, F32, I32 = np.float16, np.float32, np.int32


def matmul_launch(m, n, k):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(F16) for shape in [(m, k), (k, n)])
    args = (a, b, np.zeros((m, n), F32), m, n, k, k, n, n, 0, 64)
    return (-(-m // 64) * -(-n // 64),), kernels.grouped_matmul, args


@pytest.mark.parametrize("sizes", [(128, 192, 256), (112, 80, 208), (128, 64, 48), (64, 64, 0), (33, 17, 70)])
def test_one_kernel_is_right_whether_or_not_its_tiles_wrap_round(backend, sizes):
    grid, kernel, args = matmul_launch(*sizes)
    args[2][...] = 9
    anytile.launch(None, grid, kernel, args, backend=backend)
    np.testing.assert_array_equal(args[2], args[0].astype(F32) @ args[1])


@pytest.mark.parametrize("sizes", [(256, 512, 1024), (240, 464, 1008)])
def test_a_pointer_matmul_uses_tma(sizes):
    report = str(anytile.explain(None, *matmul_launch(*sizes), target="sm_90a"))
    assert re.findall(r"load f16.*x (\S+)", report) == ["cp.async.bulk.tensor"] * 2


def test_negative_rows_keep_the_sign_of_their_remainder(backend):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(F16) for shape in [(48, 64), (64, 64)])
    c = np.zeros((65, 64), F32)
    args = (a[::-1], b, c[::-1], 48, 64, 64, 64, 64, 64, -1, 64)  # Each pointer is to its array's last row.
    anytile.launch(None, (1,), kernels.grouped_matmul, args, backend=backend)
    rows = np.fmod(np.arange(-64, 0), 48)
    np.testing.assert_array_equal(c[:64], a[47 + rows].astype(F32) @ b)


@pytest.mark.parametrize("backend", ["cpu", "opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("first", [0, 2**28, -(2**28) + 1, 2**31 - 2**28])
def test_offsets_that_wrap_back_into_the_array(backend, first):
    x, out = np.arange(160, dtype=I32), np.ones((8, 16), I32)
    anytile.launch(None, (1,), kernels.copy_box, (x, out, first, 16, 7), backend=backend)
    np.testing.assert_array_equal(out[:7], x.reshape(-1, 16)[first % 2 :][:7])
    assert not out[7].any()


def test_a_loop_runs_as_often_as_each_launch_says(backend):
    x, out = np.arange(100, dtype=I32), np.zeros(1, I32)
    for start, stop in [(2, 34), (2, 35), (2, 2), (7, 3), (3, 9), (2, 99)]:
        anytile.launch(None, (1,), kernels.sum_in_steps, (x, out, start, stop, 32), backend=backend)
        assert out[0] == x[start:stop].sum()


def test_sizes_alone_compile_nothing_new(monkeypatch):
    from anytile import _triton

    x = np.zeros(10_000, F32)
    anytile.launch(None, (2,), kernels.scale, (x, x.copy(), 2, 99, 0.5, 64), backend="cpu")
    monkeypatch.setattr(_triton, "export_ttir", lambda *_: pytest.fail("the kernel is compiled again"))
    for n in (131, 1001, 4999):
        anytile.launch(None, (-(-n // 64),), kernels.scale, (x, x.copy(), 2, n, 0.5, 64), backend="cpu")


def test_a_promise_of_alignment_gives_vectors_and_is_checked():
    x, out = np.arange(2048, dtype=F32), np.zeros(1024, F32)
    launch = (None, (1,), kernels.copy_from_start)
    assert "narrow" not in str(anytile.explain(*launch, (x, np.array([64], I32), out), target="sm_90a"))
    assert anytile.check(
        *launch, (x, np.array([16], I32), out)
    )  # No more than a vector's worth is relied on.
    assert [each.kind for each in anytile.check(*launch, (x, np.array([3], I32), out)).findings] == ["assume"]
