"""anytile.ops against NumPy in float64. Each case is a compile, so its shapes reach several paths."""

import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import anytile
from anytile import ops
from conftest import require
from views import BF16, F16, F32, Placed, assert_equal, normal, output, small_integers

F64 = np.dtype(np.float64)
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
TOLERANCES = {F64: 1e-12, F32: 1e-5, F16: 2e-3, BF16: 2e-2}


def use(monkeypatch, backend):
    require(backend)
    monkeypatch.setenv("ANYTILE_BACKEND", backend)


@pytest.fixture(params=["check", "cpu", "opencl", "cuda", "hip"])
def everywhere(request, monkeypatch):
    use(monkeypatch, request.param)


@pytest.fixture(params=["check", "cpu", "cuda", "hip"])
def natively(request, monkeypatch):
    """For the many cases that differ in the host's planning. PoCL would take too long over them."""
    use(monkeypatch, request.param)


def assert_near(actual, expected, dtype=None):
    assert actual.shape == expected.shape
    assert dtype is None or actual.dtype == dtype
    tolerance = TOLERANCES[actual.dtype]
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(F64), expected, rtol=tolerance, atol=tolerance * scale)


def softmax(x, axis=-1):
    weights = np.exp(x.astype(F64) - x.astype(F64).max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def attention(q, k, v, causal):
    k, v = (np.repeat(x.astype(F64), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype(F64) @ k.swapaxes(2, 3) / math.sqrt(q.shape[3])
    queries, keys = scores.shape[2:]
    seen = np.tri(queries, keys, keys - queries if causal else keys, bool)
    return softmax(np.where(seen, scores, -1e300)) * seen @ v


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def test_arithmetic_broadcasts_and_transposes(everywhere):
    a, b, out = normal(0, (3, 70, 33), F32), normal(1, (33, 70), F32).T, output((3, 70, 33), F32, "padded")
    assert ops.subtract(a, b, out=out.view) is out.view
    assert_equal(out.result(), a - b)
    assert_equal(ops.transpose(a.astype(BF16), 0, 2), a.astype(BF16).T)
    assert_near(ops.gelu(a * 3), ACTIVATIONS["gelu"](a.astype(F64) * 3), F32)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
@pytest.mark.parametrize("dtype", [F16, F32, F64, np.int32])
def test_arithmetic_is_numpys(natively, name, dtype):
    if name == "divide" and dtype == np.int32:
        dtype = BF16
    a, b = (normal(0, (5, 1, 7), F64) * 9).astype(dtype), np.arange(1, 22).reshape(3, 7).astype(dtype)
    for operands in [(a, b), (a, 3), (-2, b)]:
        result = getattr(ops, name)(*operands)
        assert result.dtype == dtype
        assert_equal(result, getattr(np, name)(*operands).astype(dtype))


def test_activations(natively):
    x = np.concatenate([np.linspace(-9, 9, 101), [-200, 200, np.nan]])
    results = {"relu": ops.relu(x), "gelu_tanh": ops.gelu(x, approximate="tanh"), "silu": ops.silu(x)}
    for name, result in results.items():
        assert_near(result, ACTIVATIONS[name](x), F64)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_axes_and_steps(natively, seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 5, random.integers(0, 7)))

    def scrambled():
        order = random.permutation(len(shape))
        whole = random.integers(-9, 9, [2 * shape[axis] for axis in order]).astype(F32)
        steps = tuple(slice(None, None, random.choice([2, -2])) for _ in shape)
        return np.asarray(whole)[(*steps, ...)].transpose(np.argsort(order))

    a, b, out = scrambled(), scrambled(), scrambled()
    assert_equal(ops.multiply(a, b, out=out), a * b)
    assert_equal(ops.sum(a), a.sum())
    assert_equal(ops.argmax(a), a.argmax())
    if shape:
        axis = int(random.integers(len(shape)))
        assert_equal(ops.cumsum(a, axis, out=out), a.cumsum(axis))
        assert_equal(ops.min(a, axis, keepdims=True), a.min(axis, keepdims=True))


def test_other_libraries_get_their_own_arrays_back(natively):
    class Foreign:
        def __init__(self, array):
            self.array, self.__dlpack__, self.__dlpack_device__ = (
                array,
                array.__dlpack__,
                array.__dlpack_device__,
            )

    class Standard(Foreign):
        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=Standard)

    x = np.arange(6.0)
    assert_equal(ops.add(Foreign(x), 1), x + 1)
    assert_equal(ops.add(Standard(x), 1).array, x + 1)


def test_inputs_need_no_alignment(natively):
    x = np.zeros(41, np.uint8)[1:].view(F32)
    x[:] = range(10)
    assert_equal(ops.add(x, x), 2 * x)


def test_an_output_may_overlap_the_inputs(natively):
    x = small_integers(0, (90, 90), F32)
    for run, expected in [
        (lambda y: ops.add(y, y[::-1], out=y), x + x[::-1]),
        (lambda y: ops.add(y, y[0], out=y), x + x[0]),
        (lambda y: ops.transpose(y, out=y), x.T),
        (lambda y: ops.matmul(y, y, y[3], out=y), x @ x + x[3]),
        (lambda y: ops.cumsum(y, 0, out=y), x.cumsum(0)),
        (lambda y: ops.sum(y, 0, out=y[:, 0]), x.sum(0)),
    ]:
        assert_equal(run(x.copy()), expected)


@pytest.mark.parametrize(("shape", "axis"), [((37, 50), 1), ((5000, 3), 0), ((300_001,), 0)])
def test_reductions(natively, shape, axis):
    x = small_integers(0, shape, F32)
    for name in ["sum", "max", "min", "argmax", "argmin", "cumsum"]:
        for values in (x - 5, x.astype(np.int16)):
            result, expected = getattr(ops, name)(values, axis), getattr(np, name)(values, axis)
            assert result.dtype == expected.dtype
            assert_equal(result, expected)
    assert_near(ops.mean(x + 5, axis), (x + 5).mean(axis, F64), F32)


def test_long_rows_are_shared_out(everywhere):
    x = small_integers(0, (2, 70_001), F32)
    assert_equal(ops.cumsum(x), x.cumsum(1))
    x[0, [60_000, 69_000]], x[1] = np.nan, -np.inf
    assert_equal(ops.argmax(x, 1), [60_000, 0])
    assert_equal(ops.max(x, 1), [np.nan, -np.inf])


def check_rows(shape, dtype, kind):
    x = Placed(normal(0, shape, dtype) + dtype.type(3), kind).view
    weight, bias, exact = normal(1, shape[-1], F32), normal(2, shape[-1], dtype), x.astype(F64)
    assert_near(ops.softmax(x), softmax(x), dtype)
    centred = exact - exact.mean(-1, keepdims=True)
    expected = centred / np.sqrt(exact.var(-1, keepdims=True) + 1e-5) * weight + bias.astype(F64)
    assert_near(ops.layer_norm(x, weight, bias), expected, dtype)
    assert_near(ops.rms_norm(x, eps=0.5), exact / np.sqrt((exact**2).mean(-1, keepdims=True) + 0.5), dtype)
    targets = np.random.default_rng(0).integers(shape[-1], size=shape[:-1])
    losses = -np.log(np.take_along_axis(softmax(x), targets[..., None], -1)[..., 0])
    targets[..., 0], losses[..., 0] = -100, 0
    assert_near(ops.cross_entropy(x, targets), losses, F64 if dtype == F64 else F32)


def test_rows(everywhere):
    check_rows((3, 7, 100), BF16, "dense")


@pytest.mark.parametrize(
    ("shape", "dtype", "kind"),
    [
        ((2, 9001), F32, "dense"),
        ((70, 130), F64, "transposed"),
        ((5, 1), F16, "strided"),
        ((2, 270_000), F32, "padded"),
    ],
)
def test_other_rows(natively, shape, dtype, kind):
    check_rows(shape, dtype, kind)


def test_empty_arrays(everywhere):
    for shape in [(0, 5), (5, 0)]:
        x = np.empty(shape, F32)
        for result in (ops.add(x, x), ops.silu(x), ops.softmax(x), ops.cumsum(x), ops.layer_norm(x)):
            assert result.shape == shape
        assert_equal(ops.sum(x, 1), x.sum(1))
        assert_equal(ops.matmul(x, x.T, np.ones(shape[0], F32)), np.ones((shape[0],) * 2))
    q, none = np.ones((1, 2, 3, 8), F32), np.empty((1, 2, 0, 8), F32)
    assert_equal(ops.attention(q, none, none), 0 * q)
    assert ops.attention(none, q, q).shape == none.shape
    assert ops.fft(np.empty((0, 8), np.complex64)).shape == (0, 8)
    assert ops.embedding(np.ones((4, 5), F32), np.empty((2, 0), int)).shape == (2, 0, 5)


def test_embedding_and_rotary(everywhere):
    table, indices = normal(0, (50, 24), F16), np.random.default_rng(0).integers(50, size=(2, 9))
    x = ops.embedding(table, indices)
    assert_equal(x, table[indices])
    angles = normal(1, (9, 12), F64)
    for interleaved, first, second in [(False, np.s_[:12], np.s_[12:]), (True, np.s_[::2], np.s_[1::2])]:
        turned = (x[..., first].astype(F64) + 1j * x[..., second].astype(F64)) * np.exp(1j * angles)
        y = x.copy()
        ops.rotary(y, np.cos(angles), np.sin(angles), interleaved=interleaved, out=y)
        assert_near(y[..., first], turned.real)
        assert_near(y[..., second], turned.imag)


def check_matmul(left, right, dtype, kinds=("dense", "dense"), activation=None):
    a, b = (Placed(normal(i, shape, dtype), kinds[i]).view for i, shape in enumerate((left, right)))
    bias = normal(2, right[-1] if len(right) > 1 else 1, dtype)
    product = a.astype(F64) @ b.astype(F64)
    expected = ACTIVATIONS[activation](product + (bias if len(right) > 1 else bias[0]).astype(F64))
    assert_near(ops.matmul(a, b, bias, activation=activation), np.asarray(expected), dtype)
    if product.ndim:
        out = output(product.shape, F32, "transposed")
        ops.matmul(a, b, out=out.view)
        np.testing.assert_allclose(out.result(), product, rtol=0, atol=1e-5 * np.abs(product).max())


def test_matmul(everywhere):
    a, b, bias = normal(0, (2, 70, 72), BF16), normal(1, (2, 72, 88), BF16), normal(2, 88, F32)
    expected = ACTIVATIONS["silu"](a.astype(F64) @ b.astype(F64) + bias)
    assert_near(ops.matmul(a, b, bias, activation="silu"), expected, BF16)
    a, b = small_integers(0, (1, 3000), F32), small_integers(1, (3000, 70), F32)
    assert_equal(ops.matmul(a, b), a @ b)


@pytest.mark.parametrize(
    ("left", "right", "dtype", "kinds", "activation"),
    [
        ((20, 2500), (2500, 30), F16, ("dense", "transposed"), "gelu"),
        ((3, 1, 9, 17), (2, 17, 33), F32, ("strided", "reversed"), "relu"),
        ((2, 3, 40, 24), (24, 8), F64, ("dense", "misaligned"), None),
        ((300,), (2, 300, 70), BF16, ("dense", "padded"), "gelu_tanh"),
        ((1, 1300), (1300, 9), F32, ("strided", "transposed"), None),
        ((2, 50, 31), (31,), F32, ("dense", "dense"), "silu"),
        ((9000,), (9000,), F32, ("dense", "dense"), None),
        ((3, 385, 601), (601, 389), F16, ("transposed", "dense"), None),
    ],
)
def test_matmul_of_any_shape(natively, left, right, dtype, kinds, activation):
    check_matmul(left, right, dtype, kinds, activation)


def test_fp8(everywhere):
    x, w = normal(0, (70, 96), F32) * 1e-6, normal(1, (80, 96), BF16)
    x8, w8, w8_transposed = np.empty(x.shape, E5M2), np.empty(w.shape, E4M3), np.empty(w.T.shape, E4M3)
    seen, history = np.full((), np.nan, F32), np.array([3, np.inf, 7, np.nan], F32)
    x_scale = ops.quantize(x, out=x8)
    w_scale = ops.quantize(w, out=w8, transposed=w8_transposed, history=history, seen=seen)
    assert (x_scale, w_scale, seen) == (np.abs(x).max() / F32.type(57344), 7 / 448, np.abs(w).max())
    assert_equal(w8, (w.astype(F32) * 64).astype(E4M3))
    assert_equal(w8_transposed, w8.T)
    np.testing.assert_allclose(x8.astype(F32) * x_scale, x, rtol=2**-3)
    expected = x8.astype(F64) @ w8.astype(F64).T * x_scale * w_scale
    assert_near(ops.matmul(x8, w8.T, scale_a=x_scale, scale_b=w_scale), expected, BF16)


def test_quantize_shows_infinities_and_measures_for_an_empty_history(natively):
    out = np.empty((1, 3), E4M3)
    assert ops.quantize(np.array([[np.inf, -896, 2]], F32), out=out, history=np.zeros(4, F32)) == 2
    assert_equal(out, [[np.nan, -448, 1]])


def heads(batch, counts, lengths, features, dtype):
    """q, k and v, with their heads inside their positions."""
    shapes = [(lengths[0], counts[0], features[0]), *((lengths[1], counts[1], each) for each in features)]
    return [normal(i, (batch, *shape), dtype).swapaxes(1, 2) for i, shape in enumerate(shapes)]


def test_attention(everywhere):
    q, k, v = heads(1, (4, 2), (70, 90), (24, 32), F16)
    assert_near(ops.attention(q, k, v, causal=True), attention(q, k, v, True), F16)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("counts", "lengths", "features", "dtype"),
    [
        ((2, 2), (150, 40), (5, 3), F32),
        ((6, 2), (1, 700), (64, 64), BF16),
        ((2, 1), (5, 600), (80, 80), F16),
        ((1, 1), (130, 130), (256, 256), BF16),
        ((1, 1), (33, 65), (200, 17), F64),
    ],
)
def test_attention_of_any_shape(natively, counts, lengths, features, dtype, causal):
    q, k, v = heads(2, counts, lengths, features, dtype)
    assert_near(ops.attention(q, k, v, causal), attention(q, k, v, causal), dtype)


def test_decoding_ignores_what_a_cache_holds_past_its_length(everywhere):
    (q, k, v), lengths = heads(3, (2, 1), (1, 600), (16, 16), F32), np.array([600, 37, 0])
    k[1, :, 37:] = v[1, :, 37:] = k[2] = v[2] = np.nan
    out = ops.attention(q, k, v, causal=True, lengths=lengths)
    for i in range(2):
        assert_near(out[[i]], attention(q[[i]], k[[i], :, : lengths[i]], v[[i], :, : lengths[i]], True))
    assert not out[2].any()


def windows(x, size, stride, padding, dilation=(1, 1), fill=0):
    x = np.pad(x.astype(F64), [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    reach = [(s - 1) * d + 1 for s, d in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def test_convolution_and_pooling(everywhere):
    x, weight, bias = normal(0, (2, 6, 13, 17), F32), normal(1, (10, 3, 3, 4), F32), normal(2, 10, F32)
    patches = windows(x, (3, 4), (1, 2), (2, 1), (2, 1))
    groups = [
        np.einsum("ncyxij,ocij->noyx", patches[:, 3 * g : 3 * g + 3], weight[5 * g : 5 * g + 5])
        for g in (0, 1)
    ]
    result = ops.conv2d(x, weight, bias, stride=(1, 2), padding=(2, 1), dilation=(2, 1), groups=2)
    assert_near(result, np.concatenate(groups, 1) + bias[:, None, None], F32)
    expected = windows(x, (3, 3), (2, 2), (1, 1), fill=-np.inf).max((4, 5))
    assert_equal(ops.max_pool2d(x, 3, stride=2, padding=1), expected)
    assert_near(ops.avg_pool2d(x, (2, 3), padding=1), windows(x, (2, 3), (2, 3), (1, 1)).mean((4, 5)), F32)


def test_fft(everywhere):
    x = normal(0, (3, 128, 2), F32).view(np.complex64)[..., 0]
    assert_near(ops.fft(x).view(F32), np.fft.fft(x.astype(complex)).view(F64), F32)


@pytest.mark.parametrize("length", [1, 2, 8, 16, 4096])
def test_fft_of_real_columns_and_its_inverse(natively, length):
    x = normal(0, (length, 3), F64).T
    spectrum = ops.fft(x)
    assert_near(spectrum.view(F64), np.ascontiguousarray(np.fft.fft(x)).view(F64))
    np.testing.assert_allclose(ops.fft(spectrum, inverse=True), x, atol=1e-13)


def test_random_bits_are_philox(everywhere):
    # The published answer for a counter and a key of zeros.
    assert list(ops.random_bits(np.empty(4, np.uint32), 0)) == [
        0x6627E8D5,
        0xE169C58D,
        0xBC57AC4C,
        0x9B00DBD8,
    ]
    whole = ops.random_bits(np.empty(3000, np.uint32), 2**63 + 5, 2**40)
    assert_equal(
        ops.random_bits(np.empty((30, 50), np.uint32).T, 2**63 + 5, 2**40 + 7).ravel(), whole[7:1507]
    )


def test_distributions(natively):
    for dtype in (BF16, F32):
        x = ops.uniform(np.empty(50_000, dtype), 1).astype(F64)
        assert 0 <= x.min() <= x.max() < 1
        np.testing.assert_allclose(np.histogram(x, 8, (0, 1))[0], len(x) / 8, rtol=0.05)
    x = ops.normal(np.empty(100_000, F32), 2).astype(F64)
    np.testing.assert_allclose(
        [x.mean(), x.var(), (x**4).mean() / 3, (x[1:] * x[:-1]).mean()], [0, 1, 1, 0], atol=0.03
    )


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ops.matmul(ones(2, 3), ones(4, 5)),
            r"matmul: .* \(a is float32 \[2, 3\], b is float32 \[4, 5\]\)",
        ),
        (lambda: ops.matmul(ones(2, 2), ones(2, 2, dtype=F16)), r"matmul: .*one type.*b is float16 \[2, 2\]"),
        (lambda: ops.matmul(ones(2, 2), ones(2, 2), activation="tanh"), "no activation 'tanh'"),
        (lambda: ops.add(ones(2, 3), ones(2)), r"add: a and b do not broadcast.*\[2, 3\].*\[2\]"),
        (lambda: ops.add(ones(2, dtype=np.int8), 0.5), "add: the number 0.5 does not fit"),
        (lambda: ops.add(ones(2), [1, 2]), "add: an operand is a list"),
        (lambda: ops.add(ones(2), 1, out=ones(3)), r"add: out must have the shape \[2\]"),
        (lambda: ops.add(ones(2), 1, out=np.broadcast_to(ones(1), 2)), "add: out is read-only"),
        (lambda: ops.softmax(ones(2, dtype=np.int32)), "softmax: x must be of float16"),
        (lambda: ops.softmax(ones(2), 1), "softmax: x has no axis 1"),
        (lambda: ops.sum(ones(2, 2), (0, 1)), r"sum: an option is \(0, 1\), and must be one integer"),
        (lambda: ops.softmax(None), "softmax: x is missing"),
        (lambda: ops.max(ones(0, 2), 0), "max: there are no elements"),
        (lambda: ops.layer_norm(ones(2, 3), ones(2)), r"layer_norm: weight must have the shape \[3\]"),
        (lambda: ops.attention(*[ones(1, 1, 2, 257)] * 3), "attention: a head must have 1 to 256"),
        (lambda: ops.attention(ones(1, 3, 2, 4), *[ones(1, 2, 2, 4)] * 2), "attention: the heads"),
        (lambda: ops.attention(*[ones(1, 1, 2, 4)] * 3, lengths=np.array([3])), "attention: a length"),
        (lambda: ops.embedding(ones(4, 2), np.array([2**32])), "embedding: an index is outside"),
        (lambda: ops.cross_entropy(ones(1, 4), np.array([4])), "cross_entropy: a target"),
        (lambda: ops.conv2d(ones(1, 2, 3, 3), ones(1, 2, 4, 4)), "conv2d: the window is larger"),
        (lambda: ops.fft(ones(12)), "fft: its length, 12, must be a power of two"),
        (lambda: ops.sum(np.broadcast_to(ones(1), 2**31)), "sum: an extent or stride is over the limit"),
    ],
)
def test_errors_name_the_operation_and_its_arguments(monkeypatch, call, message):
    use(monkeypatch, "check")
    with pytest.raises(anytile.Error, match=message):
        call()
