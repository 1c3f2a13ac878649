"""Ordinary work on the CPU, for the table of that name in docs/performance.md."""

import argparse
import ctypes
import functools
import importlib
import multiprocessing
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import ordinary_kernels
import quantised_kernels
import torch
import triton_kernels
from cpu import THREADS, Call, Results, Suite, copies, launcher, random
from torch.nn import functional

import anytile
from anytile import ops

BLUR_IN_C = """
void blur(const unsigned char* restrict padded, unsigned char* restrict out, long height, long width) {
#pragma omp parallel for
  for (long y = 0; y < height; ++y)
    for (long x = 0; x < 4 * width; ++x) {
      int total = 0;
      for (int down = 0; down < 5; ++down)
        for (int across = 0; across < 5; ++across)
          total += padded[(y + down) * 4 * (width + 4) + x + 4 * across];
      out[y * 4 * width + x] = total / 25;
    }
}"""


def few_rows(suite: Suite) -> Results:
    for n, k in [(4096, 4096), (1536, 576)]:
        w = random(n, k)
        for rows in (2, 4, 7, 16, 32, 64):
            x, out = random(rows, k), random(rows, n)
            peers: dict[str, list[Call]] = {"PyTorch": [functools.partial(torch.matmul, x, w.T, out=out)]}
            ours = functools.partial(ops.matmul, x, w.T, out=out)
            yield from suite.race(f"{rows} rows by {n}x{k}", ours, out, x.double() @ w.double().T, peers)


def polynomials(suite: Suite, size: int = 2**26) -> Results:
    with ThreadPoolExecutor(THREADS) as pool:
        for dtype in (torch.float16, torch.bfloat16):
            x, y = torch.rand(size).to(dtype), torch.zeros(size, dtype=dtype)
            ours, v = launcher(ordinary_kernels.polynomial, (size // 2048,), x, y), x.float()
            expected = ((v / 8 + 0.5) * v + 1) * v + 1
            yield from suite.race(
                f"polynomial, {dtype}", ours, y, expected, copies(pool, x.view(torch.int16))
            )


def offsets(suite: Suite, size: int = 2**25) -> Results:
    x, y = random(size), random(size)
    with ThreadPoolExecutor(THREADS) as pool:
        for name, ours in [
            (
                "offsets that advance",
                launcher(ordinary_kernels.advancing_offsets, (size // 2**16,), x, y, 2**16, 1024),
            ),
            (
                "offsets through % 4096",
                launcher(ordinary_kernels.divided_offsets, (size // 1024,), x, y, 4096),
            ),
            (
                "offsets through % 1000",
                launcher(ordinary_kernels.divided_offsets, (size // 1024,), x, y, 1000),
            ),
        ]:
            yield from suite.race(name, ours, y, x, copies(pool, x))


def four_bits(suite: Suite, side: int = 4096, group: int = quantised_kernels.GROUP) -> Results:
    codes, scales = (
        torch.randint(16, (side, side)),
        2.0 ** torch.randint(-7, -4, (side, side // group)).half(),
    )
    w = (codes - 8).half() * scales.repeat_interleave(group, 1)
    x, out = random(1, side, dtype=torch.float16), torch.zeros(1, side, dtype=torch.float16)
    halves = codes.view(side, -1, 2, group // 2)
    in_halves = (halves[:, :, 0] | halves[:, :, 1] << 4).flatten(1).to(torch.uint8)
    in_bytes = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)
    in_words = (codes.T.reshape(-1, 8, side) << 4 * torch.arange(8)[:, None]).sum(1).int()
    grid, tile = (1, side // 64), (1, 64, group)
    for name, ours in [
        (
            "by multiplying",
            launcher(
                ordinary_kernels.four_bit_row, (side // 32,), x[0], in_halves, scales, out[0], 32, group
            ),
        ),
        (
            "in halves, by an MMA",
            launcher(quantised_kernels.four_bits_in_halves, grid, x, in_halves, scales, out, *tile),
        ),
        (
            "in bytes, by an MMA",
            launcher(quantised_kernels.four_bits_in_bytes, grid, x, in_bytes, scales, out, *tile),
        ),
        (
            "in words, by an MMA",
            launcher(
                quantised_kernels.four_bits_in_words, grid, x, in_words, scales.T.contiguous(), out, *tile
            ),
        ),
    ]:
        peers: dict[str, list[Call]] = {"PyTorch in f16": [functools.partial(functional.linear, x, w)]}
        yield from suite.race(f"four-bit weights {name}", ours, out, x.double() @ w.double().T, peers)


def blur(suite: Suite, height: int = 1080, width: int = 1920) -> Results:
    image = torch.randint(256, (height, width, 4), dtype=torch.uint8)
    padded, out, expected = functional.pad(image, (0, 0, 2, 2, 2, 2)), image.clone(), image.clone()
    level = next(each for each in anytile.devices() if each.backend == "cpu").description
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "-O3",
            "-fopenmp",
            "-march=native" if "x86-64-v3" not in level else "-march=x86-64-v3",
            "-shared",
            "-fPIC",
        ]
        subprocess.run(
            ["gcc", *flags, "-xc", "-", "-o", f"{folder}/blur.so"], input=BLUR_IN_C.encode(), check=True
        )
        function = ctypes.CDLL(str(Path(folder, "blur.so"))).blur
    numbers = padded.data_ptr(), expected.data_ptr(), height, width
    peer = functools.partial(function, *map(ctypes.c_long, numbers))
    peer()
    for kernel, source in [
        (ordinary_kernels.blur_by_gathers, image),
        (ordinary_kernels.blur_by_slices, padded),
    ]:
        ours = launcher(kernel, (-(-height // 16), -(-width // 64)), source, out, 16, 64)
        yield from suite.race(
            kernel._pyfunc.__name__.replace("_", " "), ours, out, expected, {"C at -O3": [peer]}
        )


def triton_matmul(suite: Suite, side: int = 2048) -> Results:
    a, b, c = (
        random(side, side, dtype=torch.float16).float(),
        random(side, side, dtype=torch.float16).float(),
        random(side, side),
    )
    for tm, tn, tk in [(128, 256, 64), (128, 128, 32), (64, 64, 32)]:
        ours = launcher(
            triton_kernels.pointer_matmul, (side**2 // (tm * tn),), a, b, c, side, side, side, tm, tn, tk
        )
        peers: dict[str, list[Call]] = {
            "OpenBLAS": [functools.partial(np.matmul, a.numpy(), b.numpy(), out=c.numpy())]
        }
        yield from suite.race(
            f"Triton's pointer matmul, {tm}x{tn}x{tk}", ours, c, a.double() @ b.double(), peers
        )


def liger_cases(rows: int) -> dict[str, tuple[Callable[..., Any], Callable[..., Any], tuple[Any, ...]]]:
    """Liger-Kernel's function, eager PyTorch's, and their arguments."""

    def function(module: str, name: str) -> Any:
        return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply

    def learnt(*shape: int) -> torch.Tensor:
        return random(*shape).requires_grad_()

    return {
        "RMSNorm": (
            lambda x, w: function("rms_norm", "RMSNorm")(x, w, 1e-6),
            lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
            (learnt(rows, 4096), learnt(4096)),
        ),
        "SwiGLU": (
            function("swiglu", "SiLUMul"),
            lambda a, b: functional.silu(a) * b,
            (learnt(rows, 11008), learnt(rows, 11008)),
        ),
        "cross entropy": (
            lambda x, y: function("cross_entropy", "CrossEntropy")(x, y, None)[0],
            functional.cross_entropy,
            (learnt(rows, 32000), torch.randint(32000, (rows,))),
        ),
    }


def forward_and_backward(
    function: Callable[..., torch.Tensor], args: tuple[Any, ...], gradient: torch.Tensor
) -> Any:
    """Liger-Kernel overwrites its inputs, so each side has copies."""
    result = function(*(arg.clone() for arg in args))
    return torch.autograd.grad(result, [arg for arg in args if arg.requires_grad], gradient.clone())


def liger(suite: Suite) -> Results:
    anytile.install()
    for name, (ours, eager, args) in liger_cases(512).items():
        calls = [
            functools.partial(forward_and_backward, each, args, torch.rand_like(eager(*args)))
            for each in (ours, eager)
        ]
        anytile.assert_close(calls[0]()[0], forward_and_backward(eager, *calls[0].args[1:])[0], rtol=1e-4)
        seconds, peer_seconds = suite.times([*calls])
        yield anytile.Result(
            name=f"Liger's {name}", seconds=seconds, peer="PyTorch", peer_seconds=peer_seconds
        )


def _give_the_interpreter_floats() -> None:
    """It leaves a float argument as Python's, which has no `to`, and so could not run SwiGLU."""
    module: Any = importlib.import_module("triton.runtime.interpreter")
    convert, f32 = module._implicit_cvt, module.tl.float32

    def with_floats(x: Any) -> Any:
        is_float = isinstance(x, float)
        return (
            module.tl.tensor(module.TensorHandle(np.array([x], "f4"), f32), f32) if is_float else convert(x)
        )

    module._implicit_cvt = with_floats


def _seconds_for_liger(rows: int = 64) -> dict[str, float]:
    """In a process of its own, because Triton reads its setting when a kernel is defined."""
    if "TRITON_INTERPRET" in os.environ:
        _give_the_interpreter_floats()
    else:
        anytile.install()
    calls = {
        name: functools.partial(forward_and_backward, ours, args, torch.rand_like(eager(*args)))
        for name, (ours, eager, args) in liger_cases(rows).items()
        if name != "RMSNorm"  # The interpreter lacks its rsqrt.
    }
    return anytile.benchmark(calls, rounds=3)


def interpreter(_suite: Suite) -> Results:
    times = []
    for settings in ({"TRITON_INTERPRET": "1"}, {"ANYTILE_BACKEND": "cpu"}, {"ANYTILE_BACKEND": "check"}):
        with mock.patch.dict(os.environ, settings), multiprocessing.get_context("spawn").Pool(1) as pool:
            times.append(pool.apply(_seconds_for_liger))
    for backend, own in zip(("cpu", "check"), times[1:], strict=True):
        for name, seconds in own.items():
            yield anytile.Result(
                name=f"Liger's {name} on {backend}",
                seconds=seconds,
                peer="the interpreter",
                peer_seconds=times[0][name],
            )


def tiny(suite: Suite) -> Results:
    for x in (random(16), random(16).requires_grad_()):
        seconds, peer_seconds = suite.times(
            [functools.partial(silu, x) for silu in (ops.silu, functional.silu)]
        )
        name = "tiny ops.silu" + ", with a gradient" * x.requires_grad
        yield anytile.Result(name=name, seconds=seconds, peer="PyTorch", peer_seconds=peer_seconds)


def main() -> None:
    groups = {
        each.__name__: each
        for each in (few_rows, polynomials, offsets, four_bits, blur, triton_matmul, tiny, liger, interpreter)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each side's turn in a round")
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    print(next(device for device in anytile.devices() if device.backend == "cpu"))
    suite = Suite(options.rounds, options.seconds)
    print(anytile.result_table(result for name in options.only for result in groups[name](suite)))


if __name__ == "__main__":
    main()
