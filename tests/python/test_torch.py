"""Operators, their gradients and the FP8 layer, against PyTorch's own in float64."""

import copy
import functools
import io

import cuda.tile as ct
import pytest

import anytile
from anytile import ops
from conftest import require

torch = pytest.importorskip("torch")
functional = torch.nn.functional

from anytile.torch import FP8Linear, custom_op  # noqa: E402


@pytest.fixture(params=["check", "cuda"])
def device(request, monkeypatch):
    require(request.param)
    monkeypatch.setenv("ANYTILE_BACKEND", request.param)
    torch.manual_seed(0)
    return "cuda" if request.param == "cuda" else "cpu"


def attention(q, k, v, causal):
    queries, keys = q.shape[2], k.shape[2]
    seen = torch.ones(queries, keys, dtype=bool, device=q.device).tril(keys - queries if causal else keys)
    return functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)


def targets(x):
    return (torch.arange(len(x), device=x.device) * 7 % x.shape[1]).index_fill(
        0, x.new_ones(1, dtype=int), -100
    )


def tokens(table):
    return torch.arange(300, device=table.device).reshape(2, -1) ** 2 % len(table)


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


# Ours, PyTorch's, and the shapes of their inputs.
CASES = {
    **{
        name: (getattr(ops, name), getattr(torch, name), [(3, 1, 5), (4, 5)])
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    },
    "number": (lambda x: ops.maximum(0.5, ops.multiply(x, 3)), lambda x: (3 * x).clamp(0.5), [(4, 5)]),
    "transpose": (lambda x: ops.copy(ops.transpose(x, 0, 2)), lambda x: x.transpose(0, 2), [(3, 4, 5)]),
    "sum": (lambda x: ops.sum(x, -2), lambda x: x.sum(-2), [(3, 4, 5)]),
    "mean": (ops.mean, torch.mean, [(3, 4, 5)]),
    "max": (lambda x: ops.max(x.repeat(1, 2), 1), lambda x: x.amax(1), [(3, 9)]),
    "min": (lambda x: ops.min(x, keepdims=True), lambda x: x.amin((0, 1), True), [(3, 9)]),
    "cumsum": (lambda x: ops.cumsum(x, 0), lambda x: x.cumsum(0), [(9, 3)]),
    "embedding": (lambda x: ops.embedding(x, tokens(x)), lambda x: x[tokens(x)], [(11, 40)]),
    "rotary": (ops.rotary, rotary, [(2, 3, 5, 8), (5, 4), (3, 1, 4)]),
    "conv2d": (
        lambda *x: ops.conv2d(*x, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        lambda *x: functional.conv2d(*x, (2, 1), (1, 2), (1, 2), 2),
        [(3, 6, 12, 11), (10, 3, 3, 2), (10,)],
    ),
    "max_pool2d": (
        lambda x: ops.max_pool2d(x, 3, stride=2, padding=1),
        torch.nn.MaxPool2d(3, 2, 1),
        [(2, 3, 9, 8)],
    ),
    "avg_pool2d": (
        lambda x: ops.avg_pool2d(x, 3, stride=2, padding=1),
        torch.nn.AvgPool2d(3, 2, 1),
        [(2, 3, 9, 8)],
    ),
    "swiglu": (ops.swiglu, lambda gate, up: functional.silu(gate) * up, [(5, 33)] * 2),
    "add_rms_norm": (
        lambda *x: torch.stack(ops.add_rms_norm(*x)),
        lambda x, y, w: torch.stack([functional.rms_norm(x + y, w.shape, w, 1e-5), x + y]),
        [(3, 130), (3, 130), (130,)],
    ),
    "linear_cross_entropy": (
        lambda x, w: ops.linear_cross_entropy(x, w, targets(x @ w.T)),
        lambda x, w: functional.cross_entropy(x @ w.T, targets(x @ w.T), reduction="none"),
        [(70, 24), (601, 24)],
    ),
    "grouped_matmul": (
        lambda a, b: ops.grouped_matmul(a, b, torch.tensor([0, 3, 3, 80], device=a.device)),
        lambda a, b: torch.cat([a[:3] @ b[0], a[3:80] @ b[2], a[80:] @ b[1] * 0]),
        [(85, 40), (3, 40, 72)],
    ),
    "relu": (ops.relu, functional.relu, [(5, 33)]),
    "gelu": (ops.gelu, functional.gelu, [(5, 33)]),
    "gelu_tanh": (lambda x: ops.gelu(x, approximate="tanh"), torch.nn.GELU("tanh"), [(5, 33)]),
    "silu": (ops.silu, functional.silu, [(5, 33)]),
    "softmax": (lambda x: ops.softmax(x, 1), lambda x: x.softmax(1), [(3, 33, 5)]),
    "long_softmax": (ops.softmax, lambda x: x.softmax(-1), [(2, 5000)]),
    "layer_norm": (
        ops.layer_norm,
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        [(3, 50, 130), (130,), (130,)],
    ),
    "rms_norm": (ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5), [(3, 5000), (5000,)]),
    "cross_entropy": (
        lambda x: ops.cross_entropy(x, targets(x)),
        lambda x: functional.cross_entropy(x, targets(x), reduction="none"),
        [(9, 301)],
    ),
    "linear": (
        lambda x, w, b: ops.matmul(x, w.T, b, activation="silu"),
        lambda x, w, b: functional.silu(functional.linear(x, w, b)),
        [(2, 35, 24), (40, 24), (40,)],
    ),
    "broadcast_matmul": (ops.matmul, torch.matmul, [(2, 1, 5, 6), (3, 6, 7)]),
    "vector_matmul": (ops.matmul, torch.matmul, [(6,), (3, 6, 7)]),
    "matmul_vector": (ops.matmul, torch.matmul, [(3, 5, 6), (6,)]),
    "attention": (
        ops.attention,
        lambda *x: attention(*x, False),
        [(2, 2, 70, 24), (2, 2, 45, 24), (2, 2, 45, 8)],
    ),
    "causal_attention": (
        lambda *x: ops.attention(*x, True),
        lambda *x: attention(*x, True),
        [(1, 4, 140, 64), (1, 2, 200, 64), (1, 2, 200, 64)],
    ),
    "wide_attention": (
        lambda *x: ops.attention(*x, True),
        lambda *x: attention(*x, True),
        [(1, 1, 70, 192)] * 3,
    ),
}


def check_gradients(ours, theirs, shapes, device, dtype, tolerance):
    inputs = [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    out, expected = ours(*inputs), theirs(*exact)
    grad = torch.randn_like(out)
    results = [out, *torch.autograd.grad(out, inputs, grad)]
    for result, reference in zip(
        results, [expected, *torch.autograd.grad(expected, exact, grad.double())], strict=True
    ):
        assert result.shape == reference.shape
        assert torch.dist(result.double(), reference) <= tolerance * reference.norm()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-7)], ids=str)
def test_gradients(device, name, dtype, tolerance):
    check_gradients(*CASES[name], device, dtype, tolerance)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize(
    "name", ["layer_norm", "cross_entropy", "causal_attention", "embedding", "grouped_matmul"]
)
def test_gradients_of_compiled_kernels(monkeypatch, backend, name):
    require(backend)
    monkeypatch.setenv("ANYTILE_BACKEND", backend)
    check_gradients(*CASES[name], "cpu", torch.float16, 2**-10)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu"])
def test_gradients_of_saturated_activations(monkeypatch, backend, name, dtype):
    monkeypatch.setenv("ANYTILE_BACKEND", backend)
    sizes = [1e3, 2e13, 1e18, 1e20, torch.finfo(dtype).max]
    x = torch.tensor([*(-size for size in sizes), *sizes, torch.nan], dtype=dtype, requires_grad=True)
    CASES[name][0](x).backward(torch.ones_like(x))
    assert x.grad[:-1].tolist() == [0] * 5 + [1] * 5
    assert x.grad[-1].isnan()


@ct.kernel
def power(x, factor: float, y, tile: ct.Constant[int]):
    index = (ct.bid(0),)
    values = ct.load(x, index, (tile,))
    ct.store(y, index, values * values * factor)


@ct.kernel
def power_backward(grad_y, x, factor: float, grad_x, tile: ct.Constant[int]):
    index = (ct.bid(0),)
    ct.store(grad_x, index, 2 * factor * ct.load(x, index, (tile,)) * ct.load(grad_y, index, (tile,)))


OPTIONS = {
    "outputs": {"y": lambda x: torch.empty_like(x)},
    "grid": lambda x, tile: (ct.cdiv(len(x), tile),),
    "constants": {"tile": lambda x: 16 if len(x) < 100 else 64},
}
squared = custom_op("anytile_tests::squared", power, **OPTIONS, backward=power_backward)


def test_a_users_kernel(device):
    check_gradients(lambda x: squared(x, 1.5), lambda x: 1.5 * x * x, [(50,)], device, torch.float32, 1e-6)


def test_opcheck(device):
    from anytile.torch import _differentiable as library

    def new(*shape):
        return torch.randn(shape, device=device, requires_grad=True)

    for operator, args in [
        (squared, (new(50), 1.5)),
        (library.activate, (new(3, 5).T.detach().requires_grad_(), "gelu")),
        (library.softmax, (new(3, 5), 0)),
        (library.layer_norm, (new(3, 5), new(5), None, 1e-5)),
        (library.rms_norm, (new(3, 5), new(5), 1e-5)),
        (library.cross_entropy, (new(3, 5), targets(new(3, 5)), -100)),
        (library.matmul, (new(2, 3, 5), new(5, 4), new(4), "relu")),
        (
            library.attention,
            (
                new(1, 4, 3, 8),
                new(1, 2, 5, 8),
                new(1, 2, 5, 8),
                True,
                *[None] * 6,
                2,
                0.0,
                0.0,
                None,
                None,
                1.0,
                1.0,
            ),
        ),
        (library.add_rms_norm, (new(3, 5), new(3, 5), new(5), 1e-5)),
        (library.linear_cross_entropy, (new(3, 5), new(4, 5), targets(new(3, 4)), -100)),
        (torch.ops.anytile.rotary.default, (new(3, 4), new(2), new(2), True)),
    ]:
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


def small_model(x, w):
    hidden = ops.layer_norm(ops.matmul(x, w, activation="gelu"))[None, None]
    mixed = ops.attention(hidden, hidden, hidden, causal=True)[0, 0]
    return squared(ops.cross_entropy(mixed, targets(mixed)), 0.5).sum()


def step(model, x, w):
    loss = model(x, w)
    return [loss, *torch.autograd.grad(loss, w)]


def test_torch_compile(device):
    x, w = torch.randn(20, 16, device=device), torch.randn(16, 16, device=device, requires_grad=True)
    # Inductor would spend half a minute in the C++ compiler.
    compiled = torch.compile(
        small_model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    torch.testing.assert_close(step(compiled, x, w), step(small_model, x, w))


def test_cuda_graphs(gpu):
    x, w = torch.randn(20, 4096, device="cuda"), torch.randn(4096, 16, device="cuda", requires_grad=True)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step(small_model, x, w)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            replayed = step(small_model, x, w)
        x.normal_()
        graph.replay()
        torch.testing.assert_close(replayed, step(small_model, x, w), rtol=0, atol=0)


@pytest.mark.parametrize("inverse", [False, True])
def test_the_gradient_of_an_fft(device, inverse):
    ours, theirs = functools.partial(ops.fft, inverse=inverse), torch.fft.ifft if inverse else torch.fft.fft
    for prepare in (lambda x: x[..., 0], torch.view_as_complex):
        sides = [
            lambda x, side=side, prepare=prepare: torch.view_as_real(side(prepare(x)).resolve_conj())
            for side in (ours, theirs)
        ]
        check_gradients(*sides, [(3, 16, 2)], device, torch.float32, 1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if name.isidentifier() and hasattr(ops, name)])
def test_gradients_under_compile_have_no_graph_break(device, name):
    ours, theirs, shapes = CASES[name]
    check_gradients(
        torch.compile(lambda *x: ours(*x), fullgraph=True, backend="aot_eager"),
        theirs,
        shapes,
        device,
        torch.float32,
        1e-5,
    )
    torch.compiler.reset()


def test_no_gradient_is_lost_silently(device):
    x = torch.randn(4, 4, device=device, requires_grad=True)
    with pytest.raises(anytile.Error, match="matmul: an argument requires a gradient"):
        ops.matmul(x, x, scale_a=x[0, 0])
    with pytest.raises(anytile.Error, match="softmax: an argument requires a gradient"):
        ops.softmax(x, out=torch.empty_like(x))
    with pytest.raises(anytile.Error, match="create_graph"):
        torch.autograd.grad(ops.gelu(x).sum(), x, create_graph=True)
    with torch.no_grad():
        torch.testing.assert_close(ops.cumsum(x), x.cumsum(-1))
        torch.testing.assert_close(ops.fft(x), torch.fft.fft(x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outputs": {"z": lambda x: x}}, "no parameter 'z'"),
        ({"grid": None}, "give the kernel's grid"),
        ({"grid": lambda rows: (1,)}, "nothing is named 'rows'"),
        ({"backward": power}, "named grad_x"),
    ],
)
def test_a_wrong_description_is_refused(changes, message):
    with pytest.raises(anytile.Error, match=message):
        custom_op("anytile_tests::refused", power, **OPTIONS | changes)


@pytest.mark.parametrize("history", [0, 3])
def test_fp8_linear(device, history):
    layer = FP8Linear(50, 40, history=history, device=device)

    def ours(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    # E5M2 has two bits of fraction, so its rounding errors are about 5%.
    check_gradients(ours, functional.linear, [(3, 11, 50), (40, 50), (40,)], device, torch.bfloat16, 0.08)


def test_fp8_linear_resumes_from_its_state(device):
    def train(layer, x):
        y = layer(x)
        return y, *torch.autograd.grad(y, layer.weight, 1e-9 * y.detach())

    layer, x = FP8Linear(16, 8, history=2, device=device), torch.randn(5, 16, device=device)
    for factor in (8, 2, 3):
        train(layer, factor * x)
    assert layer.maxima[0].tolist() == [3 * x.abs().max(), 2 * x.abs().max()]
    assert layer.maxima.all()
    torch.save(layer.state_dict(), file := io.BytesIO())
    resumed, fresh = FP8Linear(16, 8, history=2, device=device), copy.deepcopy(layer)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    fresh.maxima.zero_()
    expected = train(layer, x)
    torch.testing.assert_close(train(resumed, x), expected, rtol=0, atol=0)
    assert not torch.equal(train(fresh, x)[0], expected[0])


def test_fp8_linear_compiles(device):
    layer, x = FP8Linear(16, 8, history=2, device=device), torch.randn(5, 16, device=device)
    twin = copy.deepcopy(layer)
    for model in (layer, torch.compile(twin, fullgraph=True, backend="aot_eager")):
        model(x).square().sum().backward()
    torch.testing.assert_close(
        (twin.weight.grad, twin.maxima), (layer.weight.grad, layer.maxima), rtol=0, atol=0
    )


def test_sizes_past_a_grids_axis_and_32_bits(gpu):
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("it needs 16 GiB of GPU memory")
    x = torch.randn(70_000, 3, 4, 8, device="cuda")[:, :2]
    torch.testing.assert_close(ops.softmax(x), x.softmax(-1))
    torch.testing.assert_close(ops.matmul(x[:, 0], x[:, 1].mT), x[:, 0] @ x[:, 1].mT)
    torch.testing.assert_close(ops.attention(x, x, x), attention(*[x.double()] * 3, False).float())
    large = torch.zeros(2**16 + 3, 2**15, dtype=torch.float16, device="cuda")
    large[-1, -1] = 1
    ops.add(large, 1, out=large)
    assert ops.sum(large, 1, out=torch.empty(len(large), device="cuda"))[-2:].tolist() == [2**15, 2**15 + 1]
    assert ops.transpose(large)[-1, -2:].tolist() == [1, 2]
