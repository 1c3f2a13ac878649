"""anytile.ops on a GPU, with its default tiles: the H100's tables in docs/ops.md."""

import argparse
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from method import ATTENTION_CASES, MATMUL_SHAPES, ROW_ELEMENTS, device_times, random, stream_times
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import anytile
from anytile import ops
from anytile.torch import FP8Linear

Results = Iterator[anytile.Result]
Call = Callable[[], Any]
PEERS_OF_ATTENTION = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def require_near(name: str, result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    error = torch.dist(result.to(expected.dtype), expected) / expected.norm()
    assert error <= tolerance, f"{name} is off by {error:.2g}"


def race(
    name: str,
    ours: "functools.partial[torch.Tensor]",
    expected: torch.Tensor,
    peer: tuple[str, Call],
    tolerance: float = 2**-8,
    **work: float,
) -> anytile.Result:
    ours.keywords["out"].fill_(math.nan)
    require_near(name, ours(), expected, tolerance)
    seconds, peer_seconds = (stream_times if peer[0] == "copy" else device_times)(ours, peer[1])
    return anytile.Result(name=name, seconds=seconds, peer=peer[0], peer_seconds=peer_seconds, **work)


def matmul() -> Results:
    cases = [(shape, torch.bfloat16) for shape in [*MATMUL_SHAPES, (128, 128, 65536), (4097, 4099, 4101)]]
    for (m, n, k), dtype in [*cases, ((8192, 8192, 8192), torch.float32)]:
        a, b, c = (random(*shape, dtype=dtype) for shape in [(m, k), (k, n), (m, n)])
        ours, theirs = (functools.partial(function, a, b, out=c) for function in (ops.matmul, torch.matmul))
        expected, tolerance = a.double() @ b.double(), max(torch.finfo(dtype).eps / 2, 1e-5)
        yield race(f"{dtype} {m}x{n}x{k}", ours, expected, ("cuBLAS", theirs), tolerance, flops=2 * m * n * k)


def fp8_matmul(side: int = 8192) -> Results:
    a, b = (random(side, side, dtype=torch.float8_e4m3fn) for _ in range(2))
    c, one = random(side, side), torch.ones((), device="cuda")
    ours = functools.partial(ops.matmul, a, b.T, scale_a=one, scale_b=one, out=c)
    theirs = functools.partial(torch._scaled_mm, a, b.T, one, one, out_dtype=c.dtype)
    yield race("FP8", ours, a.float() @ b.float().T, ("cuBLAS", theirs), flops=2 * side**3)


def one_row() -> Results:
    """The copy moves as many bytes in all as the matrix has."""
    for n, k in [(14336, 4096), (4096, 14336), (16384, 16384)]:
        a, c, halves = random(1, k), random(1, n), random(2, n * k // 2)
        for order, b in {"[k, n]": random(k, n), "[n, k]": random(n, k).T}.items():
            ours, peer = (
                functools.partial(ops.matmul, a, b, out=c),
                functools.partial(halves[0].copy_, halves[1]),
            )
            yield race(f"1x{n}x{k}, {order}", ours, a.float() @ b.float(), ("copy", peer), bytes=b.nbytes)


def memory_bound() -> Results:
    for length in (4096, 32768, 262144):
        x, w, b = random(ROW_ELEMENTS // length, length), random(length), random(length)
        exact = x.float()
        cases: dict[str, Any] = {"softmax": (ops.softmax, (x,), exact.softmax(1))}
        if length < 262144:
            cases |= {
                "layer norm": (ops.layer_norm, (x, w, b), functional.layer_norm(exact, w.shape) * w + b),
                "RMS norm": (ops.rms_norm, (x, w), functional.rms_norm(exact, w.shape, eps=1e-5) * w),
                "cumsum": (ops.cumsum, (exact,), exact.cumsum(1)),
            }
        if length == 32768:
            cases |= {
                "transpose": (ops.transpose, (exact,), exact.T),
                "GELU": (ops.gelu, (x,), functional.gelu(exact)),
            }
        for name, (function, args, expected) in cases.items():
            out = args[0].new_empty(expected.shape)
            ours, peer = (
                functools.partial(function, *args, out=out),
                functools.partial(out.view_as(x).copy_, args[0]),
            )
            yield race(f"{name}, rows of {length}", ours, expected, ("copy", peer), bytes=2 * out.nbytes)


def attend(peer: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(PEERS_OF_ATTENTION[peer]):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def attention() -> Results:
    for shape, causal in ATTENTION_CASES:
        q, k, v, out = (random(*shape) for _ in range(4))
        expected = functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
        ours = functools.partial(ops.attention, q, k, v, causal, out=out)
        peer = "cuDNN", functools.partial(attend, "cuDNN", q, k, v, causal)
        yield race(
            f"{shape}{' causal' * causal}",
            ours,
            expected,
            peer,
            flops=4 * q.numel() * shape[2] / (1 + causal),
        )


def decoding() -> Results:
    q, out, k, v = (random(8, *shape, 128) for shape in [(32, 1), (32, 1), (8, 8192), (8, 8192)])
    peer = "FlashAttention-2", functools.partial(attend, "FlashAttention-2", q, k, v, False)
    expected = functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), enable_gqa=True)
    ours = functools.partial(ops.attention, q, k, v, lengths=torch.full((8,), 8192, device="cuda"), out=out)
    yield race("8 of 32 heads on 8, 8192 keys", ours, expected, peer, bytes=2 * k.nbytes)


def attention_backward() -> Results:
    for shape, causal in ATTENTION_CASES:
        inputs, grad = [random(*shape).requires_grad_() for _ in range(3)], random(*shape)
        q, k, v = inputs
        outs = [
            ops.attention(q, k, v, causal),
            *(attend(peer, q, k, v, causal) for peer in PEERS_OF_ATTENTION),
        ]
        calls = [functools.partial(torch.autograd.grad, out, inputs, grad, retain_graph=True) for out in outs]
        exact = tuple(x[:1, -1:].detach().float().requires_grad_() for x in inputs)
        reference = functional.scaled_dot_product_attention(exact[0], exact[1], exact[2], is_causal=causal)
        for result, expected in zip(
            calls[0](), torch.autograd.grad(reference, exact, grad[:1, -1:].float()), strict=True
        ):
            require_near("a gradient", result[:1, -1:], expected, 2**-7)
        seconds, *others = stream_times(*calls)
        name, flops = f"{shape}{' causal' * causal}", 10 * grad.numel() * shape[2] / (1 + causal)
        for peer, peer_seconds in zip(PEERS_OF_ATTENTION, others, strict=True):
            yield anytile.Result(
                name=name, seconds=seconds, flops=flops, peer=peer, peer_seconds=peer_seconds
            )


def fp8_linear(side: int = 8192) -> Results:
    x, grad = random(side, side).requires_grad_(), random(side, side)
    reference = torch.nn.Linear(side, side, bias=False, device="cuda", dtype=torch.bfloat16)

    def step(layer: torch.nn.Linear) -> tuple[torch.Tensor, ...]:
        y = layer(x)
        return y, *torch.autograd.grad(y, (x, layer.weight), grad)

    for history in (0, 16):
        layer = FP8Linear(side, side, bias=False, history=history, device="cuda")
        layer.weight = reference.weight
        for result, expected in zip(step(layer), step(reference), strict=True):
            require_near("FP8Linear", result, expected.float(), 0.08)
        seconds, peer_seconds = stream_times(
            functools.partial(step, layer), functools.partial(step, reference)
        )
        name = f"FP8Linear, history {history}"
        yield anytile.Result(
            name=name, seconds=seconds, flops=6 * side**3, peer="bf16", peer_seconds=peer_seconds
        )


def main() -> None:
    every = [matmul, fp8_matmul, one_row, memory_bound, attention, decoding, attention_backward, fp8_linear]
    groups: dict[str, Callable[[], Results]] = {group.__name__: group for group in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    print(torch.cuda.get_device_name())
    for name in parser.parse_args().only:
        print(f"{name}\n{anytile.result_table(groups[name]())}\n", flush=True)


if __name__ == "__main__":
    main()
