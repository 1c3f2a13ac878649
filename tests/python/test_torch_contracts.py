"""What PyTorch expects of any code that works on its tensors: tracing, autocast, transforms and versions."""

import contextlib

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from anytile import ops
from conftest import require

torch = pytest.importorskip("torch")
functional = torch.nn.functional

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from anytile.torch import custom_op  # noqa: E402


@pytest.fixture(params=["check", "cuda"])
def device(request, monkeypatch):
    require(request.param)
    monkeypatch.setenv("ANYTILE_BACKEND", request.param)
    torch.manual_seed(0)
    return "cuda" if request.param == "cuda" else "cpu"


def indices(x):
    return (x[0, 0, :, 0] > 0).long()


def quantized(x):
    out = x.new_empty(x.shape[2:], dtype=torch.float8_e4m3fn)
    return ops.quantize(x[0, 0], out=out) * out.float()


def appended(x):
    cache, table = torch.zeros_like(x), torch.arange(2, device=x.device)[:, None]
    ops.append_to_cache(cache, x[:, :, :1], table, table[:, 0] + 2)
    return cache


# Each takes one tensor of [2, 2, 4, 8].
CALLS = {
    **{
        name: lambda x, name=name: getattr(ops, name)(x, x[0, :, :1] + 3)
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    },
    "number first": lambda x: ops.subtract(2, x),
    "number second": lambda x: ops.multiply(x, 0.5),
    **{
        name: getattr(ops, name)
        for name in ("relu", "gelu", "silu", "copy", "transpose", "cumsum", "softmax", "fft", "argmin", "min")
    },
    **{
        name: lambda x, name=name: getattr(ops, name)(x, -2, keepdims=name < "mean")
        for name in ("sum", "mean", "max", "argmax")
    },
    "sum of bools": lambda x: ops.sum(x > 0, keepdims=True),
    "cumsum of integers": lambda x: ops.cumsum(x.int()),
    "complex": lambda x: ops.transpose(torch.complex(x, 2 * x), 0, -1),
    "layer_norm": lambda x: ops.layer_norm(x, x[0, 0, 0], x[0, 0, 1]),
    "rms_norm": lambda x: ops.rms_norm(x, x[0, 0, 0]),
    "cross_entropy": lambda x: ops.cross_entropy(x[0, 0], indices(x)),
    "embedding": lambda x: ops.embedding(x[0, 0], indices(x)),
    "rotary": lambda x: ops.rotary(x, x[0, 0, :, :4], x[0, 0, :, 4:]),
    "matmul": lambda x: ops.matmul(x, x[0].mT, activation="relu"),
    "scaled matmul": lambda x: ops.matmul(x, x[0].mT, scale_a=x[0, 0, 0, 0]),
    "attention": lambda x: ops.attention(x, x, x, True),
    "masked attention": lambda x: ops.attention(x, x, x, mask=x[..., :4] > 0, window=2, soft_cap=3),
    "swiglu": lambda x: ops.swiglu(x, 2 * x),
    "add_rms_norm": lambda x: torch.stack(ops.add_rms_norm(x, 2 * x, x[0, 0, 0])),
    "linear_cross_entropy": lambda x: ops.linear_cross_entropy(x[0, 0], x[1, 1], indices(x)),
    "sample": lambda x: ops.sample(x, top_k=3, seed=indices(x)[0]),
    "grouped_matmul": lambda x: ops.grouped_matmul(x[0, 0], x[1].mT, torch.arange(3, device=x.device) * 2),
    "quantize_weight": lambda x: ops.matmul(x, ops.quantize_weight(x[0, 0], "int4").T),
    "dequantize": lambda x: ops.dequantize(ops.quantize_weight(x[0, 0], "int8", zero_points=True)),
    "append_to_cache": appended,
    "conv2d": lambda x: ops.conv2d(x, x[:, :, :2, :3], stride=(1, 2), padding=1, dilation=(2, 1)),
    "max_pool2d": lambda x: ops.max_pool2d(x, 3, padding=1),
    "avg_pool2d": lambda x: ops.avg_pool2d(x, (2, 3), stride=1),
    "uniform": lambda x: x + ops.uniform(torch.empty_like(x), 2**64 - 1, 5),
    "normal": lambda x: x + ops.normal(torch.empty_like(x), 1),
    "random_bits": lambda x: (
        x + ops.random_bits(torch.empty_like(x, dtype=torch.uint32), 1).view(torch.int32)
    ),
    "quantize": quantized,
    "out": lambda x: ops.softmax(x, out=torch.empty_like(x)) + 1,
    "in place": lambda x: ops.add(y := 2 * x, 1, out=y) + y,
}


def inputs(device):
    return torch.randn(2, 2, 2, 4, 8, device=device).unbind()


def test_the_cases_cover_the_library():
    public = {name for name, value in vars(ops).items() if getattr(value, "__module__", "") == ops.__name__}
    assert {name for name in public if not name.startswith("_")} <= set(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_tracers_record_every_call_and_know_its_result(device, name):
    call, (example, x) = CALLS[name], inputs(device)
    expected = call(x)
    torch.testing.assert_close(make_fx(lambda x: call(x))(example)(x), expected, rtol=0, atol=0)
    with FakeTensorMode() as mode:
        fake = call(mode.from_tensor(x))
    assert (fake.shape, fake.dtype, fake.stride()) == (expected.shape, expected.dtype, expected.stride())


def model(x):
    hidden = ops.add(ops.relu(x), 1)
    ops.multiply(hidden, x, out=hidden)
    return ops.sum(ops.max_pool2d(hidden, 2), -1)


class Model(torch.nn.Module):
    forward = staticmethod(model)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(
            lambda function, example: torch.jit.trace(function, example),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace"),
        ),
        lambda function, _: torch.fx.symbolic_trace(function),
        lambda _, example: torch.export.export(Model(), (example,)).module(),
        lambda function, _: torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager"),
    ],
    ids=["jit", "fx", "export", "compile"],
)
def test_other_tracers(device, trace):
    example, x = inputs(device)
    torch.testing.assert_close(trace(model, example)(x), model(x), rtol=0, atol=0)


def test_a_default_device_leaves_the_call_plain_but_another_mode_sees_it(device):
    class Log(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    x, seen = torch.ones(2, device=device), []
    with torch.device(device):
        assert anytile._core.watcher_of((x,)) == 0
    with Log():
        ops.cumsum(x)
    assert "anytile.cumsum.default" in seen


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_autocast_gives_the_types_of_pytorchs_own(device, dtype):
    x = inputs(device)[0].to(dtype)
    weight = x[0, 0, 0].clone()
    pairs = [
        (lambda: ops.matmul(x, x.mT), lambda: x @ x.mT),
        (lambda: ops.attention(x, x, x), lambda: functional.scaled_dot_product_attention(x, x, x)),
        (lambda: ops.conv2d(x, x), lambda: functional.conv2d(x, x)),
        (lambda: ops.softmax(x), lambda: x.softmax(-1)),
        (lambda: ops.layer_norm(x, weight), lambda: functional.layer_norm(x, (8,), weight)),
        (lambda: ops.sum(x), lambda: x.sum()),
        (lambda: ops.cumsum(x), lambda: x.cumsum(-1)),
        (lambda: ops.mean(x), lambda: x.mean()),
        (lambda: ops.silu(x), lambda: functional.silu(x)),
        (lambda: ops.add(x, x @ torch.eye(8).to(x)), lambda: x + x @ torch.eye(8).to(x)),
    ]
    with torch.autocast(device, torch.bfloat16):
        for ours, theirs in pairs:
            torch.testing.assert_close(ours(), theirs(), rtol=0.05, atol=0.1)
        assert ops.matmul(x, x.mT, out=x.new_empty(2, 2, 4, 4)).dtype == dtype


def test_gradients_pass_through_autocast(device):
    weight = torch.ones(4, 4, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        ops.matmul(torch.ones_like(weight), weight).sum().backward()
    torch.testing.assert_close(weight.grad, torch.full_like(weight, 4))


@pytest.mark.parametrize("name", ["add", "relu", "matmul", "sum", "out"])
def test_forward_derivatives_are_refused(device, name):
    x, tangent = inputs(device)
    for mode in (contextlib.nullcontext, torch.no_grad):
        with forward_ad.dual_level(), mode():
            CALLS[name](x)  # A tensor with no tangent is fine.
            with pytest.raises(anytile.Error, match="forward derivative"):
                CALLS[name](forward_ad.make_dual(x, tangent))
    with pytest.raises((anytile.Error, RuntimeError)):
        torch.func.jvp(CALLS[name], (x,), (tangent,))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, number: ops.attention(x, x, x, scale=number),
        lambda x, number: ops.rms_norm(x, eps=number),
        lambda x, number: ops.layer_norm(x, eps=number, out=torch.empty_like(x)),
        lambda x, number: torch.from_numpy(ops.rms_norm(x.cpu().numpy(), eps=number)),
        lambda x, number: ops.max_pool2d(x, (2, number)),
    ],
)
def test_a_tensor_given_for_a_number_may_have_no_derivative(device, call):
    x, number = inputs(device)[0], torch.tensor(2.0, requires_grad=True)
    with pytest.raises(anytile.Error, match="is taken as a number"):
        call(x, number)
    with forward_ad.dual_level(), pytest.raises(anytile.Error, match="is taken as a number"):
        call(x, forward_ad.make_dual(number.detach(), torch.ones(())))
    assert call(x, number.detach()).equal(call(x, 2))


@pytest.mark.parametrize("name", ["add", "softmax", "matmul", "sum", "attention"])
def test_vmap_is_right(device, name):
    batch = torch.stack(inputs(device))
    torch.testing.assert_close(torch.vmap(CALLS[name])(batch), torch.stack([CALLS[name](x) for x in batch]))


def test_func_grad_is_right_or_refused(device):
    x = inputs(device)[0]
    with contextlib.suppress(anytile.Error, RuntimeError):
        torch.testing.assert_close(torch.func.grad(lambda x: ops.relu(x).sum())(x), (x > 0).float())
    with pytest.raises(anytile.Error, match="no backward pass"):
        torch.func.grad(lambda x: (x + ops.cumsum(x, out=torch.empty_like(x))).sum())(x)


def test_arrays_of_other_libraries_join_a_call_that_is_followed():
    x = torch.zeros(2, 3, requires_grad=True)
    ops.cross_entropy(x, np.array([0, 2])).sum().backward()
    assert x.grad[1].tolist() == pytest.approx([1 / 3, 1 / 3, -2 / 3])
    with pytest.raises(anytile.Error, match="only tensors"):
        ops.matmul(np.ones((2, 2), np.float32), x)


@ct.kernel
def double(x, y):
    ct.store(y, (0,), ct.load(x, (0,), (4,)) * 2)


@ct.kernel
def double_into_each(x, ys):
    ct.store(ys[ct.bid(0)], (0,), ct.load(x, (0,), (4,)) * 2)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: ops.add(x, 1, out=y),
        lambda x, y: ops.uniform(y[:2], 1),
        lambda x, y: ops.quantize(x[None], out=x[None].to(torch.float8_e5m2), seen=y[0]),
        lambda x, y: anytile.launch(None, (1,), double, (x, y)),
        lambda x, y: anytile.launch(None, (2,), double_into_each, (x, [y.clone(), y])),
        lambda x, y: anytile.launch(None, (1,), anytile.specialise(double, (x, y)).kernel(), (x, y)),
        lambda x, y: anytile.tune(None, lambda _: (1,), double, lambda _: (x, y), [0], progress=False),
    ],
)
def test_a_write_bumps_the_version_of_what_is_written_alone(device, write):
    x, y = torch.ones(4, device=device), torch.ones(4, device=device)
    write(x, y)
    assert x._version == 0 < y._version
    with torch.inference_mode():
        write(x, x.clone())


def doubled(x, kernel=double):
    y = torch.empty_like(x)
    anytile.launch(None, (1,), kernel, (x, [y] if kernel is double_into_each else y))
    return y + 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda function, x: make_fx(function)(x),
        lambda function, x: make_fx(function, pre_dispatch=True)(x),
        lambda function, x: make_fx(function, tracing_mode="fake")(x),
        *([lambda function, x: torch.jit.trace(function, x)] if hasattr(torch.jit, "trace") else []),
    ],
)
def test_a_tracer_refuses_a_launch_but_records_its_operator(device, trace):
    x = torch.ones(4, device=device)
    for kernel in (double, double_into_each, anytile.specialise(double, (x, x.clone())).kernel()):
        with pytest.raises(anytile.Error, match=r"trace would leave it out.*custom_op"):
            trace(lambda x: doubled(x, kernel), x)  # noqa: B023
    operator = custom_op("anytile_tests::traced", double, **MOVES)
    assert trace(lambda x: operator(x), x)(3 * x).tolist() == [6] * 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")
def test_a_launch_runs_where_pytorch_loses_nothing(device):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: doubled(x))
        jvp = staticmethod(lambda _, tangent: 2 * tangent)

    x = torch.ones(4, device=device)
    compiled = torch.compile(doubled, backend="aot_eager")
    assert (compiled(x).tolist(), compiled(2 * x).tolist()) == ([3] * 4, [5] * 4)
    with FlopCounterMode(display=False):
        assert doubled(x).tolist() == [3] * 4
    if hasattr(torch.jit, "trace"):
        assert torch.jit.trace(lambda x: Doubled.apply(x), x)(2 * x).tolist() == [5] * 4
    with forward_ad.dual_level():
        assert doubled(x).tolist() == [3] * 4
        assert forward_ad.unpack_dual(Doubled.apply(forward_ad.make_dual(x, x))).tangent.tolist() == [2] * 4
        with pytest.raises(anytile.Error, match=r"drop a forward derivative.*custom_op"):
            doubled(forward_ad.make_dual(x, x))


@ct.kernel
def move(x, y):
    ct.store(y, (0,), ct.load(x, (0,), (4,)))
    ct.store(x, (0,), ct.zeros((4,), ct.float32))


def move_through_a_view(x, y):
    anytile.launch(None, (1,), move, (x.view(-1), y))


@ct.kernel
def dirty_backward(grad_y, grad_x):
    ct.store(grad_y, (0,), ct.zeros((4,), ct.float32))


MOVES = {"outputs": {"y": lambda x: torch.empty_like(x)}, "grid": lambda: (1,)}


@pytest.mark.parametrize("kernel", [move, move_through_a_view])
def test_an_operator_writes_to_an_input_only_if_it_says_so(device, kernel):
    x = torch.ones(4, device=device)
    with pytest.raises(anytile.Error, match="writes to its input 'x'"):
        custom_op("anytile_tests::move", kernel, **MOVES)(x)
    assert x.tolist() == [1] * 4
    declared = custom_op("anytile_tests::move", kernel, **MOVES, mutates_args=["x"])
    assert set(torch.library.opcheck(declared, (x.clone(),)).values()) == {"SUCCESS"}
    assert (declared(x).tolist(), x.tolist()) == ([1] * 4, [0] * 4)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("declared", [[], ["z"], ["x", "z"]])
def test_a_function_may_not_write_to_an_input_with_pytorchs_operators(device, mode, compiles, declared):
    def bump(x, z, y):
        x[:2].add_(1)
        y.copy_(x + z)

    torch.compiler.reset()
    operator = custom_op("anytile_tests::bump", bump, **MOVES, mutates_args=declared)

    def program(x, z):
        return operator(x, z) + x

    call = torch.compile(program, backend="aot_eager", fullgraph=True) if compiles else program
    with mode():
        x, z = torch.ones(4, device=device), torch.ones(4, device=device)
        if "x" in declared:
            assert call(x, z).tolist() == [5, 5, 3, 3]
        else:
            with pytest.raises(anytile.Error, match="writes to its input 'x'"):
                call(x, z)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_function_may_write_to_one_slice_and_read_another(device, mode):
    def accumulate(x, total):
        total.add_(x)

    operator = custom_op("anytile_tests::accumulate", accumulate, outputs={}, mutates_args=["total"])
    with mode():
        both = torch.arange(4.0, device=device).view(2, 2)
        operator(both[:, 1], both[:, 0])
    assert both.tolist() == [[1, 1], [5, 3]]


def test_a_backward_function_may_not_write_to_the_gradient_with_pytorchs_operators(device):
    def backward(grad_y, grad_x):
        grad_x.copy_(grad_y.mul_(2))

    x = torch.ones(4, device=device, requires_grad=True)
    with pytest.raises(anytile.Error, match="writes to its input 'grad_y'"):
        custom_op("anytile_tests::scaling", double, **MOVES, backward=backward)(x).backward(
            torch.ones_like(x)
        )


def test_an_operator_may_have_no_output(device):
    x, y = torch.ones(2, 4, device=device)
    operator = custom_op("anytile_tests::into", double, outputs={}, grid=lambda: (1,), mutates_args=["y"])
    assert operator(x, y) is None
    assert y.tolist() == [2] * 4


def test_a_backward_kernel_may_not_write_to_the_gradient_that_it_is_given(device):
    operator = custom_op("anytile_tests::dirty", double, **MOVES, backward=dirty_backward)
    x = torch.ones(4, device=device, requires_grad=True)
    with pytest.raises(anytile.Error, match="writes to its input 'grad_y'"):
        operator(x).backward(torch.ones_like(x))
    with pytest.raises(anytile.Error, match="no backward pass for an operator that writes"):
        custom_op("anytile_tests::both", move, **MOVES, backward=dirty_backward, mutates_args=["x"])
