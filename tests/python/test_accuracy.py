"""Each operation of the library, and its gradients, on hard inputs: at most four times PyTorch's error.

An error is the distance from what PyTorch gives in float64 for the same inputs. Where PyTorch is exact by
luck, one rounding of the result stands for its error.
"""

import functools
import math

import pytest
import torch
from torch.nn import functional

from anytile import ops
from conftest import require

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
MOST_RATIO = 4
pytestmark = pytest.mark.slow


def compare_on(backend, dtype, monkeypatch):
    require(backend)
    monkeypatch.setenv("ANYTILE_BACKEND", backend)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return functools.partial(compare, "cuda" if backend == "cuda" else "cpu", dtype)


def on(*backends, dtypes=(F32, F16, BF16)):
    pairs = [(backend, dtype) for backend in backends for dtype in dtypes]
    return [pytest.param(pair, id=f"{pair[0]}-{str(pair[1]).removeprefix('torch.')}") for pair in pairs]


# Compiling takes most of the time, so on `cpu` bf16 stands for both 16-bit types.
USUAL = on("cpu", dtypes=[F32, BF16]) + on("cuda")


@pytest.fixture(params=USUAL)
def hold(request, monkeypatch):
    return compare_on(*request.param, monkeypatch)


@pytest.fixture(params=on("cpu", "cuda", dtypes=[F32]))
def hold_f32(request, monkeypatch):
    return compare_on(*request.param, monkeypatch)


def results(function, inputs, has_gradients):
    inputs = [x.clone().requires_grad_(has_gradients) for x in inputs]
    out = function(*inputs)
    if not has_gradients:
        return [torch.view_as_real(out.resolve_conj()) if out.is_complex() else out]
    # Every type holds these exactly.
    grad = (torch.randn(out.shape, generator=torch.Generator().manual_seed(1)) + 0.5).to(BF16).to(F16)
    return [out.detach(), *torch.autograd.grad(out, inputs, grad.to(out))]


def compare(device, dtype, ours, theirs, *inputs, gradients=False):
    inputs = [x.to(device, dtype) for x in inputs]
    exact = results(theirs, [x.double() for x in inputs], gradients)
    both = [results(function, inputs, gradients) for function in (ours, theirs)]
    for number, (expected, actual, peer) in enumerate(zip(exact, *both, strict=True)):
        name = f"the gradient of input {number - 1}" if number else "the result"
        error, peer_error = (torch.dist(x.double(), expected).item() for x in (actual, peer))
        limits = torch.finfo(actual.dtype)
        rounding = limits.eps / 2 * (expected.norm().item() + limits.tiny * math.sqrt(expected.numel()))
        allowed = max(peer_error, rounding) if math.isfinite(peer_error) else rounding
        assert error <= MOST_RATIO * allowed, f"{name} has {error / allowed:.3g} times PyTorch's error"


def hard_values(*shape):
    """Ordinary ones, a large offset, a wide range, and equal ones, whose roundings all go one way."""
    x = torch.randn(shape)
    return [x, x + 1000, (x * 2).exp(), torch.full(shape, 0.1)]


def test_arithmetic(hold):
    a, b = torch.randn(2, 4096)
    for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]:
        hold(getattr(ops, name), getattr(torch, name), a * 10 + 1000, b + 10)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.relu, functional.relu),
        (ops.silu, functional.silu),
        (ops.gelu, functional.gelu),
        [functools.partial(gelu, approximate="tanh") for gelu in (ops.gelu, functional.gelu)],
    ],
    ids=["relu", "silu", "gelu", "gelu_tanh"],
)
def test_activations(hold, ours, theirs):
    x = torch.randn(4096)
    for values in (x, x * 1e-3, x * 100, x - 4, x - 50, x + 1000):
        hold(ours, theirs, values, gradients=True)


def test_rotary(hold):
    def turn(x, cos, sin):
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    angles = torch.randn(64, 32) * 1000
    hold(ops.rotary, turn, torch.randn(64, 64) + 1000, angles.cos(), angles.sin())


def hold_sums(hold, shape, axis, scale=1.0):
    for x in hard_values(*shape):
        for name in ["sum", "mean", "cumsum"]:
            ours, theirs = getattr(ops, name), getattr(torch, name)
            hold(functools.partial(ours, axis=axis), functools.partial(theirs, dim=axis), x * scale)


@pytest.mark.parametrize(("shape", "axis"), [((24, 70_001), 1), ((30_000, 48), 0), ((64, 3000), 1)])
def test_long_sums(hold_f32, shape, axis):
    hold_sums(hold_f32, shape, axis)


def test_sums_of_any_type(hold):
    hold_sums(hold, (32, 20_000), 1, scale=2**-9)


def hold_norms(hold, x):
    weight, bias = torch.randn(2, x.shape[-1])

    def layer_norm(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias)

    def rms_norm(x, weight):
        return functional.rms_norm(x, weight.shape, weight, 1e-5)

    hold(ops.layer_norm, layer_norm, x, weight, bias, gradients=True)
    hold(ops.rms_norm, rms_norm, x, weight, gradients=True)


def test_norms(hold):
    x = torch.randn(64, 768)
    outlier = x.index_fill(1, torch.tensor([0]), 1e4)
    for values in (x, x + 100, x * 20 + 1e4, x * 1e-4, outlier):
        hold_norms(hold, values)


@pytest.mark.parametrize("shape", [(4, 100_000), (30_000, 32)])
def test_norms_of_long_or_many_rows(hold_f32, shape):
    for values in hard_values(*shape)[:3]:
        hold_norms(hold_f32, values)


@pytest.mark.parametrize("pair", USUAL)
@pytest.mark.parametrize("length", [768, 100_000])
def test_layer_norm_of_a_constant_row_is_the_bias(pair, length, monkeypatch):
    device, dtype = compare_on(*pair, monkeypatch).args
    x = (
        torch.tensor([[0.1], [1000.1], [-60_000.0], [min(1e30, torch.finfo(dtype).max)]])
        .repeat(1, length)
        .to(device, dtype)
    )
    weight, bias = torch.randn(2, length).to(x)
    assert torch.equal(ops.layer_norm(x, weight, bias), bias.expand_as(x))


def hold_softmax(hold, x):
    targets = torch.randint(x.shape[-1], x.shape[:-1])
    hold(ops.softmax, lambda x: x.softmax(-1), x, gradients=True)
    hold(
        lambda x: ops.cross_entropy(x, targets.to(x.device)).to(x.dtype),
        lambda x: functional.cross_entropy(x, targets.to(x.device), reduction="none"),
        x,
        gradients=True,
    )


def test_softmax_and_cross_entropy(hold):
    x = torch.randn(64, 1000)
    for values in (x, x * 30, x * 1000, x * 8 + 1e4):
        hold_softmax(hold, values)


def test_softmax_of_long_rows(hold_f32):
    x = torch.randn(16, 150_000)
    for values in (x * 0.01, x * 6, x + 1e6):
        hold_softmax(hold_f32, values)


def hold_matmuls(hold, rows, k, columns, gradients=False):
    a, b = torch.randn(rows, k), torch.randn(k, columns)
    for left, right in [(a, b), ((a * 6).softmax(-1), b * 0.1 + 1), (a.abs() / 8, b.abs() / 8)]:
        hold(ops.matmul, torch.matmul, left, right, gradients=gradients)
        if rows == 1:
            hold(lambda a, b: ops.matmul(a, b.T), lambda a, b: a @ b.T, left, right.T.contiguous())


def test_matmul(hold):
    hold_matmuls(hold, 40, 4096, 64, gradients=True)
    hold(
        lambda a, b, bias: ops.matmul(a, b, bias, activation="gelu"),
        lambda a, b, bias: functional.gelu(torch.addmm(bias, a, b)),
        torch.randn(4096, 64) + 3,
        torch.randn(64, 48) / 8,
        torch.randn(48),
        gradients=True,
    )


@pytest.mark.parametrize("sizes", [(32, 49152, 64), (256, 8192, 256), (1, 49152, 64), (4, 300_000, 8)])
def test_matmuls_with_a_long_k(hold_f32, sizes):
    hold_matmuls(hold_f32, *sizes)


def test_convolution_and_pooling(hold):
    x, weight, bias = torch.randn(1, 1024, 8, 8), torch.randn(16, 1024, 3, 3) / 64, torch.randn(16)
    hold(ops.conv2d, functional.conv2d, x, weight, bias)
    hold(ops.conv2d, functional.conv2d, x + 10, weight.abs(), bias)
    for name in ["avg_pool2d", "max_pool2d"]:
        ours, theirs = getattr(ops, name), getattr(functional, name)
        images = torch.randn(1, 16, 64, 64) + 1000
        hold(functools.partial(ours, size=32), functools.partial(theirs, kernel_size=32), images)


@pytest.mark.parametrize("length", [64, 1 << 16])
def test_fft(hold_f32, length):
    x = torch.randn(4, length)
    for values in (x, x + 1000, (torch.arange(length) * 0.37).cos()[None]):
        hold_f32(ops.fft, torch.fft.fft, values)
        hold_f32(functools.partial(ops.fft, inverse=True), torch.fft.ifft, values)


def hold_attention(hold, q, k, v, causal=False, scale=None, gradients=True):
    def theirs(q, k, v):
        queries, keys = q.shape[2], k.shape[2]
        seen = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        if q.dtype != torch.float64 and (scale is None or scale > 0):
            return functional.scaled_dot_product_attention(q, k, v, seen if causal else None, scale=scale)
        # The fused kernels are no reference at large scores even in float64, and some refuse other scales.
        scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
        return (scores.masked_fill(~seen, -math.inf) if causal else scores).softmax(-1) @ v

    hold(functools.partial(ops.attention, causal=causal, scale=scale), theirs, q, k, v, gradients=gradients)


def heads(queries, keys, group=1, features=64):
    return torch.randn(1, 2 * group, queries, features), *torch.randn(2, 1, 2, keys, features)


def test_attention(hold):
    q, k, v = heads(200, 264, group=2)
    for size in (1, 2, 300, 10_000):
        hold_attention(hold, q * size, k * size, v, causal=True)
    hold_attention(hold, q, k + 30, v + 30, causal=True)


def test_decoding_which_splits_the_keys(hold):
    q, k, v = heads(1, 2000, group=4)
    for size in (1, 2, 300, 10_000):
        hold_attention(hold, q[:, :4] * size, k[:, :1] * size, v[:, :1] + 3, gradients=False)


@pytest.mark.parametrize("pair", on("cpu", "cuda"))
def test_a_key_that_outweighs_the_others_takes_all_the_attention(pair, monkeypatch):
    def for_each_query(x):
        return x[:, :, -200:].repeat_interleave(2, 1)

    device, dtype = compare_on(*pair, monkeypatch).args
    _, k, v = heads(200, 264)
    for size in (1e2, 1e3, 1e4) if dtype == F16 else (1e2, 1e4, 1e6, 1e15):
        inputs = [x.to(device, dtype) for x in (for_each_query(k) * size, k * size, v)]
        out, grad_q, grad_k, grad_v = results(functools.partial(ops.attention, causal=True), inputs, True)
        expected = results(for_each_query, inputs[2:], True)
        torch.testing.assert_close([out, grad_v], expected, rtol=torch.finfo(dtype).eps, atol=0)
        assert not grad_q.any()
        assert not grad_k.any()


def test_attention_to_many_keys(hold_f32):
    q, k, v = heads(72, 20_000, features=16)
    hold_attention(hold_f32, q, k, v + 3)


@pytest.mark.parametrize("pair", on("check", dtypes=[F32, BF16]) + on("cuda"))
def test_attention_with_any_scale(pair, monkeypatch):
    hold = compare_on(*pair, monkeypatch)
    for scale in (0.0, -0.125, -100.0):
        hold_attention(hold, *heads(40, 72, group=2, features=16), causal=True, scale=scale)


@pytest.mark.parametrize("pair", on("check", "opencl", dtypes=[F32]))
def test_matmuls_with_a_long_k_on_the_other_backends(pair, monkeypatch):
    compare_on(*pair, monkeypatch)(ops.matmul, torch.matmul, torch.rand(4, 20_000), torch.rand(20_000, 8))
