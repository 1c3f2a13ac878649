"""Operators, autocast and the compiler. True of a real GPU and of the stand-in."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from anytile import ops

MODULES = {
    "convolution": (
        lambda: nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2)),
        (2, 2, 6, 6),
    ),
    "lstm": (lambda: nn.LSTM(2, 3), (4, 1, 2)),
    "gru": (lambda: nn.GRU(2, 3), (4, 1, 2)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0), (3, 2, 8)),
}


@pytest.mark.parametrize(("make", "shape"), MODULES.values(), ids=MODULES)
def test_values_and_gradients_are_those_of_the_cpu(make, shape):
    def run(module, x):
        out = module(x)
        out = out[0] if isinstance(out, tuple) else out
        return out, torch.autograd.grad(out.sin().sum(), list(module.parameters()))

    module, x = make().double(), torch.randn(shape, dtype=torch.float64)
    torch.testing.assert_close(
        run(copy.deepcopy(module).cuda(), x.cuda()), run(module, x), check_device=False
    )


def test_gradients_cross_devices():
    x = torch.ones(2, requires_grad=True)
    (x.cuda() * 3).cpu().sum().backward()
    assert x.grad.numpy().tolist() == [3, 3]


def test_an_exception_in_a_backward_hook_is_raised():
    y = torch.ones(2, device="cuda", requires_grad=True) * 2
    y.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()


@pytest.mark.parametrize("kernel", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
def test_attention(kernel):
    torch.manual_seed(0)
    q, k = torch.randn(1, 8, 4, 16).half().transpose(1, 2), torch.randn(1, 8, 2, 16).half().transpose(1, 2)
    options = {"is_causal": True, "enable_gqa": True}
    with sdpa_kernel(kernel):
        out = functional.scaled_dot_product_attention(q.cuda(), k.cuda(), k.cuda(), **options)
    exact = functional.scaled_dot_product_attention(q.double(), k.double(), k.double(), **options)
    torch.testing.assert_close(out.cpu(), exact.half(), rtol=2e-3, atol=2e-3)
    assert out.transpose(1, 2).is_contiguous() == (kernel == SDPBackend.FLASH_ATTENTION)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_what_only_cuda_has():
    x = torch.ones(4, 4, device="cuda", dtype=torch.float16)
    assert torch.mm(x * 256, x * 256, out_dtype=torch.float32).unique().tolist() == [1 << 18]
    assert torch.view_as_real(torch.fft.fft(x))[0].tolist() == [[4, 0], [0, 0], [0, 0], [0, 0]]


def test_half_precision_gradients_are_summed_in_f32():
    norm = nn.LayerNorm(2, device="cuda", dtype=torch.bfloat16)
    norm(torch.randn(4096, 2, device="cuda", dtype=torch.bfloat16)).sum().backward()
    assert norm.bias.grad.tolist() == [4096, 4096]


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_autocast(narrow):
    x, host = torch.ones(2, 2, device="cuda", requires_grad=True), torch.ones(2, 2)
    with torch.autocast("cuda", narrow), ThreadPoolExecutor(1) as pool:
        y = x @ x
        assert {y.dtype, functional.linear(y, x).dtype, y.relu().dtype} == {narrow}
        wide = [y.softmax(0), y.sum(), y.exp(), functional.layer_norm(y, (2,)), torch.addcmul(y, y, x)]
        assert {each.dtype for each in wide} == {torch.float32}
        assert (host @ host).dtype == pool.submit(lambda: x @ x).result().dtype == torch.float32
        assert (x.double() @ x.double()).dtype == torch.float64
        assert torch.is_autocast_enabled()
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu"):
            assert (x @ x).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            functional.binary_cross_entropy(x, x)
    y.sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.float32, [[4, 4], [4, 4]])


def test_custom_operators_get_their_cuda_kernels():
    @torch.library.custom_op("unchanged::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    # With no Library of our own: PyTorch 2.11 cannot load Inductor once one has been dropped.
    torch.library.define("unchanged::thrice", "(Tensor x) -> Tensor")
    torch.library.impl("unchanged::thrice", "cuda", lambda x: x * 3)
    twice.register_autocast("cuda", torch.float16)
    with torch.autocast("cuda"):
        out = torch.ops.unchanged.thrice(twice(torch.ones(1, device="cuda")))
    assert (out.dtype, out.item()) == (torch.float16, 6)


def test_the_library_keeps_to_the_device():
    x = torch.tensor([-1.0, 2.0], device="cuda", requires_grad=True)
    out = ops.relu(x)
    out.sum().backward()
    assert (out.device, out.tolist(), x.grad.tolist()) == (x.device, [0, 2], [0, 1])


def test_compile():
    @torch.compile(fullgraph=True)
    def function(x):
        with torch.autocast("cuda", torch.bfloat16):
            return (x @ torch.ones(2, 2, device="cuda")).relu()

    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    out = function(x)
    out.sum().backward()
    assert (out.dtype, out.tolist(), x.grad.tolist()) == (torch.bfloat16, [[2, 2]] * 2, [[2, 2]] * 2)
