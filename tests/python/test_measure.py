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


def test_benchmark_warms_up_then_takes_turns():
    calls = []
    times = anytile.benchmark(
        {name: lambda name=name: calls.append(name) for name in "ab"}, rounds=3, seconds=1e-4
    )
    assert "".join(name for name, _ in itertools.groupby(calls)) == "ab" * 4
    assert list(times) == ["a", "b"]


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
