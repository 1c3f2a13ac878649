"""Quantised weights, and sampling."""

import numpy as np
import pytest

import anytile
from anytile import ops
from conftest import require
from views import BF16, F16, F32, normal


@pytest.fixture(autouse=True, params=["check", "cpu", "cuda", "hip"])
def natively(request, monkeypatch):
    require(request.param)
    monkeypatch.setenv("ANYTILE_BACKEND", request.param)


def decoded(w):
    rows, columns = w.shape
    is_packed = w.codes.dtype == np.uint8
    codes = (
        np.stack([w.codes & 15, w.codes >> 4], -1).reshape(rows, -1)[:, :columns] if is_packed else w.codes
    )

    def each(x):
        return x.astype(float).repeat(w.rows_in_group, 0).repeat(w.group or columns, 1)[:rows, :columns]

    zero_points = 8 * is_packed if w.zero_points is None else each(w.zero_points)
    return (codes.astype(float) - zero_points) * each(w.scales), np.abs(each(w.scales))


@pytest.mark.parametrize(
    ("kind", "options", "rows", "k", "dtype"),
    [
        ("int4", {}, 1, 1100, BF16),
        ("int4", {"group": 32, "zero_points": True}, 5, 301, F16),
        ("int4", {"group": None}, 70, 300, F32),
        ("int4", {"group": 512}, 70, 1100, F16),
        ("int8", {"group": None}, 3, 300, BF16),
        ("int8", {"group": 64, "zero_points": True}, 70, 300, F16),
        ("fp8", {"group": None}, 3, 300, BF16),
        ("fp8", {"group": (128, 128)}, 70, 300, BF16),
        ("fp8", {"group": (16, 32)}, 2, 300, F32),
    ],
)
def test_weights_round_to_the_nearest_code_and_multiply(kind, options, rows, k, dtype):
    x, weight, bias = normal(0, (rows, 1, k), dtype), normal(1, (150, k), dtype), normal(2, (150,), dtype)
    weight[3] = 0
    w = ops.quantize_weight(weight, kind, **options)
    exact, steps = decoded(w)
    error = np.abs(exact - weight.astype(float))
    if kind == "fp8":
        assert (error <= np.abs(exact) / 15 + steps / 512).all()
    else:  # The end of the range may be cut off by a step.
        assert (error <= 1.1 * steps).all()
        assert (error <= 0.501 * steps).mean() > 0.98
    np.testing.assert_allclose(ops.dequantize(w.T, out=np.empty((k, 150), F32)), exact.T, rtol=1e-6)
    out, expected = (
        ops.matmul(x, w.T, bias, activation="relu"),
        np.maximum(x.astype(float) @ exact.T + bias.astype(float), 0),
    )
    assert (out.dtype, out.shape) == (dtype, expected.shape)
    assert np.linalg.norm(out.astype(float) - expected) <= {F32: 1e-5, F16: 1e-3, BF16: 8e-3}[
        dtype
    ] * np.linalg.norm(expected)


def test_both_operands_in_block_scaled_fp8():
    x = ops.quantize_weight(normal(0, (70, 384), F32), "fp8")
    w = ops.quantize_weight(normal(1, (200, 384), F32), "fp8", group=(128, 128))
    expected = decoded(x)[0] @ decoded(w)[0].T
    assert np.linalg.norm(ops.matmul(x, w.T).astype(float) - expected) <= 4e-3 * np.linalg.norm(expected)


def test_what_does_not_fit_is_refused():
    x = normal(0, (4, 64), F32)
    w = ops.quantize_weight(x, "int4")
    for message, call in [
        (r"matmul\(x, w.T\)", lambda: ops.matmul(x, w)),
        ("a has 63 columns", lambda: ops.matmul(x[:, 1:], w.T)),
        ("scales must have the shape", lambda: ops.matmul(x, w._replace(group=16).T)),
        ("a power of two", lambda: ops.quantize_weight(x, "int8", group=48)),
        ("no kind 'int3'", lambda: ops.quantize_weight(x, "int3")),
        ("FP8 has no zero points", lambda: ops.quantize_weight(x, "fp8", zero_points=True)),
    ]:
        with pytest.raises(anytile.Error, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [2, 8, 1, 4, 0, 5]),
        ({"top_k": 3}, [0, 8, 0, 4, 0, 5]),
        ({"top_k": 4, "top_p": 0.67}, [0, 8, 0, 0, 0, 5]),
        ({"temperature": 0.5, "top_p": 0.9}, [0, 64, 0, 16, 0, 25]),
        ({"temperature": 1e9, "top_k": 2}, [0, 1, 0, 0, 0, 1]),
        ({"temperature": 0}, [0, 1, 0, 0, 0, 0]),
    ],
)
def test_samples_have_the_right_distribution(options, weights):
    with np.errstate(divide="ignore"):
        logits = np.tile(np.log(np.array([2, 8, 1, 4, 0, 5], F32)), (4000, 1))
    shares, expected = (
        np.bincount(ops.sample(logits, seed=1, **options), minlength=6) / 4000,
        np.divide(weights, sum(weights)),
    )
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares > 0) == (expected > 0)).all()


def test_sampling_from_long_rows():
    logits = normal(0, (3, 20000), F32)
    tokens = ops.sample(logits, top_k=5, seed=3)
    assert ((logits > logits[range(3), tokens, None]).sum(1) < 5).all()
    logits[1, 7] = np.nan
    for temperature in (0, 1):
        with pytest.raises(anytile.Error, match="NaN"):
            ops.sample(logits, temperature=temperature)
