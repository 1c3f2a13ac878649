"""The numerical contract: `check` against NumPy, and the other backends against `check`."""

import operator
from fractions import Fraction

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import anytile
from views import BF16, F16, F32

F64 = np.dtype(np.float64)
FLOATS = [F16, BF16, F32, F64]
INTEGERS = [np.dtype(name) for name in ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]]
COUNT = 1024

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def operands(dtype, seed):
    """Every pair of special values, then ordinary numbers, then random bits."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 256, COUNT * dtype.itemsize, np.uint8).view(dtype)
    if dtype in FLOATS:
        special = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 6e-8, 1e-39, 65504, 2.5, -3e9]).astype(
            dtype
        )
        values[256:768] = rng.standard_normal(512) * 10
    else:
        limits = np.iinfo(dtype)
        special = np.array([0, 1, -1, 2, -7, 8, 31, 32, 64, 100, 0, 0]).astype(dtype)
        special[-2:] = limits.min, limits.max
        values[256:768] = rng.integers(-40, 40, 512).astype(dtype)
    values[:144] = np.repeat(special, 12) if seed % 2 else np.tile(special, 12)
    return values


def apply(backend, function, count, dtype, *inputs):
    """Row i is result i of `function`."""

    @ct.kernel
    def kernel(x, y, z, out):
        results = function(ct.load(x, (0,), (COUNT,)), ct.load(y, (0,), (COUNT,)), ct.load(z, (0,), (COUNT,)))
        for i in ct.static_iter(range(count)):
            ct.store(out, (i, 0), results[i].astype(out.dtype).reshape((1, COUNT)))

    out = np.zeros((count, COUNT), dtype)
    anytile.launch(None, (1,), kernel, (*(inputs * 3)[:3], out), backend=backend)
    return out


def assert_same_bits(actual, expected):
    bits = f"u{actual.itemsize}"
    same = (actual.view(bits) == expected.view(bits)) | ((actual != actual) & (expected != expected))
    assert same.all(), f"{np.argwhere(~same)[:4].tolist()}: {actual[~same][:4]} != {expected[~same][:4]}"


def float_basics(a, b, c):
    return (
        *(a + b, a - b, a * b, a / b, ct.sqrt(a), -a, abs(a), ct.floor(a), ct.ceil(a)),
        *(a < b, a <= b, a == b, a != b, ct.where(a > b, a, c)),
        *(ct.maximum(a, b), ct.minimum(a, b), a * c + b, a % b),
    )


def integer_basics(a, b, c):
    return (
        *(
            a + b,
            a - b,
            a * b,
            a & b,
            a | b,
            a ^ b,
            ct.maximum(a, b),
            ct.minimum(a, b),
            a < b,
            a >= b,
            a // b,  # anytile: ignore[division]
        ),
        *(a << b, a >> b, a % b, ct.cdiv(a, b), -a, abs(a), ~c),  # anytile: ignore[division]
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_check_rounds_floats_as_numpy_does(dtype):
    a, b, c = (operands(dtype, seed) for seed in range(3))
    expected = [a + b, a - b, a * b, a / b, np.sqrt(a), -a, abs(a), np.floor(a), np.ceil(a)]
    expected += [a < b, a <= b, a == b, a != b, np.where(a > b, a, c)]
    assert_same_bits(
        apply("check", float_basics, 14, dtype, a, b, c), np.array([e.astype(dtype) for e in expected])
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_check_wraps_integers_as_numpy_does(dtype):
    a, b = operands(dtype, 0), operands(dtype, 1)
    functions = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
    functions += [np.maximum, np.minimum, operator.lt, operator.ge, operator.floordiv]
    functions += [operator.lshift, operator.rshift]
    expected = np.array([function(a, b).astype(dtype) for function in functions])
    assert_same_bits(apply("check", integer_basics, 13, dtype, a, b), expected)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_basic_arithmetic_equals_check_bit_for_bit(compiling_backend, dtype):
    function = float_basics if dtype in FLOATS else integer_basics
    inputs = [operands(dtype, seed) for seed in range(3)]
    assert_same_bits(*(apply(name, function, 18, dtype, *inputs) for name in (compiling_backend, "check")))


@pytest.mark.parametrize("dtype", [*FLOATS, *map(np.dtype, ["int8", "int32", "int64", "uint64"])], ids=str)
def test_conversions_equal_check_bit_for_bit(compiling_backend, dtype):
    def convert(a, b, c):
        return (
            *(a.astype(ct.float16), a.astype(ct.bfloat16), a.astype(ct.float32), a.astype(ct.tfloat32)),
            *(a.astype(ct.float64), a.astype(ct.bool_), a.astype(ct.int8), a.astype(ct.uint16)),
            *(a.astype(ct.int32), a.astype(ct.uint32), a.astype(ct.int64), a.astype(ct.uint64)),
        )

    assert_same_bits(
        *(apply(name, convert, 12, F64, operands(dtype, 0)) for name in (compiling_backend, "check"))
    )


def test_any_float_but_zero_is_true(backend):
    def truth(a, b, c):
        return (a.astype(ct.bool_),)

    x = operands(F32, 0)
    assert (apply(backend, truth, 1, bool, x) == (x != 0)).all()


def test_negated_fma_keeps_the_sign_of_zero(backend):
    def negated(a, b, c):
        return (-(a * b + c),)

    ones = np.ones(COUNT, F32)
    assert_same_bits(apply(backend, negated, 1, F32, ones, ones, -ones)[0], np.full(COUNT, -0.0, F32))


def test_narrowing_rounds_once(backend):
    def narrow(a, b, c):
        return (a.astype(ct.bfloat16),)

    just_above_a_tie = np.full(COUNT, 1 + 2**-8 + 2**-40)
    assert (apply(backend, narrow, 1, F64, just_above_a_tie) == 1 + 2**-7).all()
    large = np.full(COUNT, 2**60 + 2**52 + 1)
    assert (apply(backend, narrow, 1, F64, large) == 2**60 + 2**53).all()


def test_division_by_a_row_value_is_correctly_rounded(launch):
    @ct.kernel
    def normalise(x, divisors, y):
        index = (ct.bid(0), 0)
        ct.store(y, index, ct.load(x, index, (1, COUNT)) / ct.load(divisors, index, (1, 1)))

    divisors = operands(F32, 0)[::3, None].copy()
    x = np.tile(operands(F32, 1), (len(divisors), 1))
    x[::2] = np.random.default_rng(0).standard_normal(x[::2].shape)
    x[::2, :2] = 0.0, -0.0
    y = np.zeros_like(x)
    launch((len(x),), normalise, x, divisors, y)
    assert_same_bits(y, x / divisors)


def test_maths_functions_keep_their_error_in_ulps(backend):
    def functions(a, b, c):
        return ct.exp(a), ct.exp2(a), ct.log(a), ct.log2(a), ct.rsqrt(a), ct.sin(a), ct.cos(a), ct.tanh(a)

    x = operands(F32, 0)
    x[768:] = np.linspace(-110, 95, 256)
    wide = x.astype(F64)
    exact = np.array(
        [
            f(wide)
            for f in (np.exp, np.exp2, np.log, np.log2, lambda v: 1 / np.sqrt(v), np.sin, np.cos, np.tanh)
        ]
    )
    actual, rounded = apply(backend, functions, 8, F32, x), exact.astype(F32)
    finite = np.isfinite(rounded)
    assert_same_bits(actual[~finite], rounded[~finite])
    ulps = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert ulps.max() <= (5 if backend == "opencl" else 2)


DIRECTED = [ct.RoundingMode.RZ, ct.RoundingMode.RM, ct.RoundingMode.RP]


@pytest.mark.parametrize("mode", DIRECTED, ids=str)
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_directed_rounding(backend, dtype, mode):
    def functions(a, b, c):
        return (
            ct.add(a, b, rounding_mode=mode),
            ct.sub(a, b, rounding_mode=mode),
            ct.mul(a, b, rounding_mode=mode),
            ct.truediv(a, b, rounding_mode=mode),
            ct.sqrt(a, rounding_mode=mode),
            ct.add(ct.mul(a, b, rounding_mode=mode), c, rounding_mode=mode),
            a.astype(ct.float32, rounding_mode=mode),
        )

    inputs = [operands(dtype, seed) for seed in range(3)]
    if dtype == F64:  # Emulation is exact only away from the ends of f64's range.
        inputs = [
            np.where(np.isfinite(x) & (x != 0) & (abs(np.log2(abs(x))) > 300), 1 / 3, x) for x in inputs
        ]
    actual = apply(backend, functions, 7, dtype, *inputs)
    assert_same_bits(actual, apply("check", functions, 7, dtype, *inputs))
    for a, b, quotient in zip(inputs[0][256:300], inputs[1][256:300], actual[3, 256:300], strict=True):
        exact = Fraction(float(a)) / Fraction(float(b))
        is_below = mode == ct.RoundingMode.RM or (mode == ct.RoundingMode.RZ and exact > 0)
        other = np.nextafter(quotient, dtype.type(np.inf if is_below else -np.inf))
        assert (
            float(quotient) <= exact < float(other) if is_below else float(other) < exact <= float(quotient)
        )


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_small_floats_round_to_nearest_and_saturate(backend, name):
    dtype, reference = getattr(ct, name), getattr(ml_dtypes, name)

    def through(a, b, c):
        return (a.astype(dtype).astype(ct.float32),)

    x = operands(F32, 0)
    x[768:] = np.arange(-128, 128) / 16 * 2.0 ** (np.arange(256) % 5 * -4)
    if name == "float4_e2m1fn":
        x[np.isnan(x)] = 0
    largest = float(ml_dtypes.finfo(reference).max)
    assert_same_bits(
        apply(backend, through, 1, F32, x)[0], x.clip(-largest, largest).astype(reference).astype(F32)
    )


def test_every_code_of_the_byte_sized_floats(backend):
    def decode(a, b, c):
        return (
            ct.bitcast(a, ct.float8_e4m3fn).astype(ct.float32),
            ct.bitcast(a, ct.float8_e5m2).astype(ct.float32),
            ct.bitcast(a, ct.float8_e8m0fnu).astype(ct.float32),
        )

    codes = np.arange(COUNT).astype(np.uint8)
    types = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu]
    assert_same_bits(
        apply(backend, decode, 3, F32, codes), np.array([codes.view(t).astype(F32) for t in types])
    )


def test_flushing_to_zero_equals_check(compiling_backend):
    def functions(a, b, c):
        return (
            ct.add(a, b, flush_to_zero=True),
            ct.sub(a, b, flush_to_zero=True, rounding_mode=ct.RoundingMode.RM),
            ct.mul(a, b, flush_to_zero=True),
            ct.truediv(a, b, flush_to_zero=True),
            ct.sqrt(a, flush_to_zero=True),
            ct.add(ct.mul(a, b, flush_to_zero=True), c, flush_to_zero=True),
            ct.maximum(a, b, flush_to_zero=True),
            ct.minimum(a, b, flush_to_zero=True),
        )

    inputs = [operands(F32, seed) for seed in range(3)]
    assert_same_bits(*(apply(each, functions, 8, F32, *inputs) for each in (compiling_backend, "check")))


def test_approximate_modes_keep_their_error(backend):
    def functions(a, b, c):
        return (
            ct.truediv(a, b, rounding_mode=ct.RoundingMode.FULL),
            ct.sqrt(a, rounding_mode=ct.RoundingMode.APPROX),
            ct.tanh(a, rounding_mode=ct.RoundingMode.APPROX),
        )

    a, b = np.random.default_rng(0).uniform(0.01, 4, (2, COUNT)).astype(F32)
    exact = np.array([a.astype(F64) / b, np.sqrt(a.astype(F64)), np.tanh(a.astype(F64))])
    errors = np.abs(apply(backend, functions, 3, F32, a, b) / exact - 1).max(1)
    assert (errors <= [2**-22, 2**-22, 2**-11]).all()
