"""assert_close, benchmark and result_table."""

import itertools

import numpy as np
import pytest

import anytile
from views import BF16, F32


def test_assert_close_allows_rounding_of_the_outputs_type():
    exact = np.linspace(-3, 3, 101)
    anytile.assert_close(exact.astype(BF16), exact)
    with pytest.raises(AssertionError, match="of 101 elements differ"):
        anytile.assert_close(exact.astype(BF16).astype(F32), exact)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([[1.0, np.nan]], [[1.0, 2.0]], r"at \(0, 1\), is nan but should be 2.0"),
        ([1.0, 1e300], [1.0, np.inf], "should be inf"),
        ([2**60 + 1], [2**60], "1 of 1"),
        ([1.0, 1.0], [1.0], r"the shape is \(2,\)"),
    ],
)
def test_assert_close_says_what_differs(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        anytile.assert_close(np.array(actual), np.array(expected))


def test_assert_close_takes_matching_nan_and_empty_arrays():
    anytile.assert_close(np.float32([np.nan, -np.inf]), np.array([np.nan, -np.inf]))
    anytile.assert_close(np.zeros((0, 3)), np.zeros((0, 3)))


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
@pytest.mark.parametrize(
    "large",
    [
        [-1e9],
        [1e30, -1e4, 3e6],
        [-1e4] * 100,
        [-1e9] * 10_000,
        [-1e9, -2e9] * 500,
        np.linspace(1e6, 1e7, 200),
    ],
    ids=["one", "a few", "half", "a mask", "two masks", "most"],
)
def test_assert_close_lets_no_large_values_excuse_the_rest(large, unit, dtype):
    expected = np.concatenate([np.random.default_rng(0).standard_normal(100), large]) * unit
    actual = expected.astype(dtype)
    anytile.assert_close(actual, expected)
    actual[7] += unit / 8
    with pytest.raises(AssertionError, match=r"the first, at \(7,\)"):
        anytile.assert_close(actual, expected)


@pytest.mark.parametrize(
    "expected", [[1, 2, 3, -1e9], [1, 1e9], [0, 0, -1e9, -1e9], [0, 1e9], [*[0] * 50, 1e8, 3e8, 1e9]]
)
def test_assert_close_sees_past_large_values_in_short_or_sparse_arrays(expected):
    with pytest.raises(AssertionError, match=r"at \(0,\)"):
        anytile.assert_close(np.float32([0.5, *expected[1:]]), np.float32(expected))


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(
    ("actual", "expected", "large"),
    [
        ([500] * 6, [0] * 6, [1e9, 2e9]),
        ([500] * 2, [0] * 2, [1e9, 2e9]),
        ([500] * 1000, [0] * 1000, np.linspace(1e9, 2e9, 16)),
        ([500] * 1000, [0] * 1000, [1, *np.linspace(1e9, 2e9, 500)]),
        ([0.01] * 1000, [0] * 1000, np.linspace(300, 900, 16)),
        ([0, 0, 0], [1e-7, 2e-7, 3e-7], [1e9]),
        ([0] * 100, np.linspace(1e-8, 3e-7, 100), np.linspace(1e4, 1e5, 30)),
    ],
)
def test_assert_close_holds_zeros_to_their_own_scale(actual, expected, large, dtype):
    wanted = np.array([*expected, *large], float)
    anytile.assert_close(wanted.astype(dtype), wanted)
    with pytest.raises(AssertionError, match=f"^{len(actual)} of"):
        anytile.assert_close(np.array([*actual, *large], float).astype(dtype), wanted)


@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e5])
def test_assert_close_takes_correct_results_that_are_mostly_zero(size):
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300), F32)
    a *= F32.type(size)

    def softmax(x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    for compute in (
        lambda x: np.maximum(x @ b - 10 * size, 0),
        lambda x: np.triu(x @ b, 200),
        softmax,
        lambda x: np.cumsum(np.triu(x, 200), 1),
    ):
        anytile.assert_close(compute(a), compute(a.astype(float)))


def test_assert_close_refuses_masked_arrays():
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    for pair in ((masked, masked.data), (masked.data, masked)):
        with pytest.raises(anytile.Error, match="masked array"):
            anytile.assert_close(*pair)


@pytest.mark.parametrize("size", [1e-6, 0.1, 1, 1e6])
@pytest.mark.parametrize(
    "finish",
    [lambda x: x, lambda x: np.maximum(x, 0), lambda x: x * (1 + np.tanh(x)), np.tril],
    ids=["plain", "relu", "gate", "triangle"],
)
def test_assert_close_allows_for_sums_that_cancel(finish, size):
    a, b = np.random.default_rng(0).standard_normal((2, 200, 200), F32) * F32.type(size**0.5)
    anytile.assert_close(finish(a @ b), finish(a.astype(float) @ b))


def test_assert_close_allows_for_sums_that_cancel_altogether():
    q = np.linalg.qr(np.random.default_rng(0).standard_normal((32, 32)))[0].astype(F32)
    anytile.assert_close(q @ q.T, np.eye(32))
    terms = np.float32([[0.1, 0.2, -0.3], [1, 2, 3], [4, 5, 6]])
    anytile.assert_close(terms.sum(1), terms.sum(1, float))


def test_benchmark_warms_up_then_takes_turns():
    calls = []
    times = anytile.benchmark(
        {name: lambda name=name: calls.append(name) for name in "ab"}, rounds=3, seconds=1e-4
    )
    assert "".join(name for name, _ in itertools.groupby(calls)) == "ab" * 4
    assert list(times) == ["a", "b"]


def test_benchmark_passes_errors_on_and_needs_a_round():
    with pytest.raises(ZeroDivisionError):
        anytile.benchmark({"a": lambda: 1 / 0})
    with pytest.raises(anytile.Error, match="at least 1 round"):
        anytile.benchmark({"a": list}, rounds=0)


def test_result_table():
    results = [
        anytile.Result(name="add", seconds=2e-3, bytes=3e9, peer="NumPy", peer_seconds=3e-3),
        anytile.Result(name="matmul", seconds=1.0, flops=7e14),
    ]
    assert anytile.result_table(results).splitlines() == [
        "| Kernel |        Time |        Rate | Peer  | Ratio |",
        "| ------ | ----------- | ----------- | ----- | ----- |",
        "| add    |    2.000 ms | 1500.0 GB/s | NumPy |  1.50 |",
        "| matmul | 1000.000 ms | 700 TFLOP/s |       |       |",
    ]
