"""Workloads for a GPU: each is tuned, checked, and timed beside its peer."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import other_kernels
import quantised_kernels
import torch
import triton_kernels
from method import ATTENTION_CASES, MATMUL_SHAPES, ROW_ELEMENTS, device_times, random, stream_times
from quantised_kernels import GROUP
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

import anytile
import kernels

Results = Iterator[anytile.Result]
Tile = tuple[int, ...]
Peer = tuple[str, Callable[[], object]]

MATMUL_TILES = [
    (128, 256, 64),
    (256, 128, 64),
    (128, 128, 64),
    (128, 128, 128),
    (64, 128, 128),
    (128, 64, 128),
]
# Tile, warps and stages.
TRITON_CONFIGURATIONS = [
    ((128, 256, 64), 8, 3),
    ((128, 128, 64), 4, 4),
    ((128, 128, 128), 8, 3),
    ((64, 128, 128), 4, 4),
]


@dataclass
class Launch:
    """The kernel takes the tile's extents after `args`. The grid covers `extents`, or else the output."""

    kernel: Any
    args: tuple[Any, ...]
    tiles: Sequence[Tile]
    output: torch.Tensor
    extents: Sequence[int] | None = None
    tiled_axes: int = 2

    def grid(self, tile: Tile) -> Tile:
        return _blocks(self.extents or self.output.shape, (*tile[: self.tiled_axes], 1, 1))

    def arguments(self, tile: Tile) -> tuple[Any, ...]:
        return (*self.args, *tile)


def measure(
    name: str, launch: Launch, expected: torch.Tensor, peer: Peer, tolerance: float = 2**-8, **work: float
) -> anytile.Result:
    best = anytile.tune(None, launch.grid, launch.kernel, launch.arguments, launch.tiles, progress=False)[0]
    grid, args = launch.grid(best.configuration), launch.arguments(best.configuration)
    ours = functools.partial(anytile.launch, None, grid, launch.kernel, args, **best.choices)
    launch.output.fill_(math.nan)
    ours()
    error = torch.dist(launch.output.to(expected.dtype), expected) / expected.norm()
    assert error <= tolerance, f"{name} is off by {error:.2g}"
    seconds, peer_seconds = (stream_times if peer[0] == "copy" else device_times)(ours, peer[1])
    pinned = "".join(f", {key} {value}" for key, value in best.choices.items())
    name = f"{name} (tile {_size(best.configuration)}{pinned})"
    return anytile.Result(name=name, seconds=seconds, peer=peer[0], peer_seconds=peer_seconds, **work)


def matmuls(peer: str) -> Results:
    for m, n, k in MATMUL_SHAPES:
        a, b, c = random(m, k), random(k, n), random(m, n)
        expected = a.float() @ b.float()
        theirs = _tuned_triton(a, b, c) if peer == "Triton" else functools.partial(torch.matmul, a, b, out=c)
        theirs()
        assert torch.dist(c.float(), expected) < 2**-8 * expected.norm()
        launch = Launch(kernels.matmul, (a, b, c), MATMUL_TILES, c)
        yield measure(_size((m, n, k)), launch, expected, (peer, theirs), flops=2 * m * n * k)


def _tuned_triton(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> Callable[[], object]:
    launches = []
    for (tm, tn, tk), warps, stages in TRITON_CONFIGURATIONS:
        views = map(TensorDescriptor.from_tensor, (a, b, c), ([tm, tk], [tk, tn], [tm, tn]))
        args, blocks = (*views, *c.shape, len(b), tm, tn, tk), math.prod(_blocks(c.shape, (tm, tn)))
        for grid in {blocks, min(blocks, torch.cuda.get_device_properties().multi_processor_count)}:
            launch = triton_kernels.matmul[(grid,)]
            launches.append(functools.partial(launch, *args, num_warps=warps, num_stages=stages))
    times = device_times(*launches, rounds=3, seconds=0.01)
    return launches[times.index(min(times))]


def fp8_matmuls(side: int = 8192) -> Results:
    a, b = (random(side, side, dtype=torch.float8_e4m3fn) for _ in range(2))
    c, one, expected = random(side, side), torch.ones((), device="cuda"), a.float() @ b.float().T
    for fast, name, tolerance in [(False, "FP8", 2**-8), (True, "FP8, fast sums", 2**-7)]:
        theirs = functools.partial(torch._scaled_mm, a, b.T, one, one, out_dtype=c.dtype, use_fast_accum=fast)
        launch = Launch(
            kernels.matmul_low_precision, (a, b.T, c, fast), [(128, 256, 128), (256, 128, 128)], c
        )
        yield measure(name, launch, expected, ("cuBLAS", theirs), tolerance, flops=2 * side**3)


def f32_matmuls(side: int = 8192) -> Results:
    a, b, c = (random(side, side, dtype=torch.float32) for _ in range(3))
    expected, peer = a.double() @ b.double(), ("cuBLAS", lambda: torch.matmul(a, b, out=c))
    torch.set_float32_matmul_precision("high")
    launch = Launch(kernels.matmul_low_precision, (a, b, c, False), [(256, 128, 32)], c)
    yield measure("tf32", launch, expected, peer, 2**-10, flops=2 * side**3)
    torch.set_float32_matmul_precision("highest")
    launch = Launch(kernels.matmul, (a, b, c), [(128, 128, 16), (128, 128, 32), (128, 256, 16)], c)
    yield measure("f32", launch, expected, peer, 1e-5, flops=2 * side**3)


def attentions() -> Results:
    for shape, causal in ATTENTION_CASES:
        batch, heads, length, features = shape
        q, k, v, out = (random(*shape) for _ in range(4))
        expected = functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
        args = (*(x.flatten(0, 1) for x in (q, k, v, out)), features, causal)
        tiles = [(128, 128)] if features > 64 else [(128, 128), (128, 256), (256, 64)]
        launch = Launch(kernels.attention, args, tiles, out, (length, batch * heads), 1)
        flops = 4 * batch * heads * length**2 * features / (2 if causal else 1)
        yield measure(
            _size(shape) + " causal" * causal, launch, expected, _cudnn(q, k, v, causal), flops=flops
        )


def _cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> Peer:
    def run() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return "cuDNN", run


def _along_rows(name: str, length: int) -> anytile.Result:
    dtype, tolerance = (torch.float32, 1e-5) if name == "cumsum" else (torch.bfloat16, 2**-8)
    x, w, b = random(ROW_ELEMENTS // length, length, dtype=dtype), random(length), random(length)
    y, exact = torch.empty_like(x), x.double()
    cases: dict[str, tuple[Any, tuple[Any, ...], Callable[[], torch.Tensor]]] = {
        "softmax": (kernels.softmax, (x, y, 1), lambda: exact.softmax(1)),
        "layer norm": (
            kernels.layer_norm,
            (x, w, b, y),
            lambda: functional.layer_norm(exact, w.shape) * w + b,
        ),
        "RMS norm": (kernels.rms_norm, (x, w, y), lambda: functional.rms_norm(exact, w.shape, eps=1e-5) * w),
        "cumsum": (kernels.row_cumsum, (x, y), lambda: exact.cumsum(1)),
    }
    kernel, args, reference = cases[name]
    launch, peer = Launch(kernel, args, [(length,)], y, (len(x),), 0), ("copy", lambda: y.copy_(x))
    return measure(f"{name}, rows of {length}", launch, reference(), peer, tolerance, bytes=2 * x.nbytes)


def memory_bound() -> Results:
    for name in ("softmax", "layer norm", "RMS norm", "cumsum"):
        yield from (_along_rows(name, length) for length in (4096, 32768))
    x, y = (random(16384, 16384, dtype=torch.float32) for _ in range(2))
    launch = Launch(kernels.transpose, (x, y), [(64, 64), (128, 64)], y)
    yield measure("transpose", launch, x.T, ("copy", lambda: y.copy_(x)), 0, bytes=2 * x.nbytes)


def long_softmax() -> Results:
    yield _along_rows("softmax", 262144)


def other_matmuls(side: int = 4096) -> Results:
    """The peer does only the matmuls, and none of the work around them."""
    x, residual, out, bias = random(side, side), random(side, side), random(side, side), random(side)
    weights, exact, flops = random(4, side, side) / math.sqrt(side), x.float(), 2 * side**3
    w, v, both = weights[0], weights[1], torch.cat([weights[0], weights[1]], 1)

    launch = Launch(other_kernels.linear_with_residual, (x, w, bias, residual, out), MATMUL_TILES[:3], out)
    expected = (exact @ w.float().T + bias).relu() + residual
    yield measure("bias, ReLU and residual", launch, expected, ("cuBLAS", lambda: x @ w.T), flops=flops)

    launch = Launch(other_kernels.gated_linear, (x, w, v, out), [(128, 128, 64)], out)
    expected = functional.silu(exact @ w.float()) * (exact @ v.float())
    yield measure("two products, gated", launch, expected, ("cuBLAS", lambda: x @ both), flops=2 * flops)

    experts, groups = torch.arange(side // 128, device="cuda").int() // (side // 512), x.view(4, -1, side)
    launch = Launch(other_kernels.grouped_matmul, (x, weights, experts, out), [(128, 256, 64)], out)
    expected = (groups.float() @ weights.float()).view_as(x)
    yield measure("grouped", launch, expected, ("cuBLAS", lambda: groups @ weights), flops=flops)
    yield _windowed_attention()


def block_scaled_matmul(side: int = 8192) -> Results:
    """cuBLAS has one scale for each operand."""
    a, b = (random(side, side, dtype=torch.float8_e4m3fn) for _ in range(2))
    groups, c, one = side // GROUP, random(side, side), torch.ones((), device="cuda")
    of_a, of_b = (torch.rand(rows, groups, device="cuda") + 0.5 for rows in (side, groups))
    of_b_rows = of_b.repeat_interleave(GROUP, 0)
    expected = _scaled(a.float(), of_a) @ _scaled(b.float(), of_b_rows).T
    peer = "cuBLAS", functools.partial(torch._scaled_mm, a, b.T, one, one, out_dtype=c.dtype)
    for order, scales in [("column-major", of_a.T.contiguous().T), ("row-major", of_a)]:
        launch = Launch(quantised_kernels.block_scaled_matmul, (a, scales, b, of_b, c), [(256, 128)], c)
        yield measure(f"FP8, {order} scales", launch, expected, peer, flops=2 * side**3)


def _scaled(values: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return values * scales.repeat_interleave(GROUP, 1)


def four_bit_weights(m: int = 16, n: int = 28672, k: int = 4096) -> Results:
    """cuBLAS has the same weights in f16."""
    x, out, scales = (random(*shape, dtype=torch.half) for shape in [(m, k), (m, n), (n, k // GROUP)])
    codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda")
    weights = _scaled(codes.half() - 8, scales)
    halves, shifts = codes.view(n, -1, 2, GROUP // 2), 4 * torch.arange(8, device="cuda")
    words = (codes.view(n, -1, 8) << shifts).sum(2).int()
    tiles = [(m, 64, GROUP), (m, 128, GROUP), (m, 64, 2 * GROUP), (m, 128, 2 * GROUP)]
    for name, packed, their_scales, their_tiles in [
        ("bytes", codes[:, ::2] | codes[:, 1::2] << 4, scales, tiles),
        ("halves", (halves[:, :, 0] | halves[:, :, 1] << 4).view(n, -1), scales, tiles[:2]),
        ("words", words.T.contiguous(), scales.T.contiguous(), tiles),
    ]:
        kernel = getattr(quantised_kernels, f"four_bits_in_{name}")
        launch, peer = (
            Launch(kernel, (x, packed, their_scales, out), their_tiles, out),
            ("cuBLAS", lambda: x @ weights.T),
        )
        yield measure(
            f"four bits in {name}", launch, x.float() @ weights.float().T, peer, bytes=packed.nbytes
        )


def _windowed_attention(heads: int = 64, length: int = 8192, window: int = 1024) -> anytile.Result:
    """cuDNN attends to as many keys, with no mask."""
    q, k, v, out = (random(1, heads, length, 128) for _ in range(4))
    distance = torch.arange(length, device="cuda")[:, None] - torch.arange(length, device="cuda")
    is_seen = (distance >= 0) & (distance < window)
    expected = functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_seen)
    args = (q[0], k[0], v[0], out[0], window, 128)
    launch = Launch(other_kernels.windowed_attention, args, [(128, 128)], out, (length, heads), 1)
    peer, flops = _cudnn(q, k[:, :, :window], v[:, :, :window], False), 4 * heads * 128 * is_seen.sum().item()
    return measure(f"attention, window of {window}", launch, expected, peer, flops=flops)


def _blocks(extents: Sequence[int], tile: Tile) -> Tile:
    return tuple(-(-extent // step) for extent, step in zip(extents, tile, strict=False))


def _size(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents))
