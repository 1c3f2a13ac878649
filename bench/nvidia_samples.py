"""NVIDIA's sample kernels, unchanged, compiled by anytile and by NVIDIA's tileiras."""

import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import cuda.tile as ct
import torch
from method import ATTENTION_CASES, MATMUL_SHAPES, ROW_ELEMENTS, device_times, random

import anytile


def compare_with_tileiras(folder: Path) -> Iterator[anytile.Result]:
    sys.path.insert(0, str(folder))
    matmul, attention, layer_norm, transpose = map(
        importlib.import_module, ["MatMul", "AttentionFMHA", "LayerNorm", "Transpose"]
    )
    for m, n, k in MATMUL_SHAPES:
        yield _compare(f"matmul {m}x{n}x{k}", matmul.cutile_matmul, random(m, k), random(k, n))
    for shape, causal in ATTENTION_CASES:
        name = f"attention {'x'.join(map(str, shape))}{' causal' * causal}"
        yield _compare(name, attention.cutile_fmha, *(random(*shape) for _ in range(3)), causal=causal)
    for length in (4096, 32768):
        arrays = random(ROW_ELEMENTS // length, length), random(length), random(length)
        yield _compare(f"layer norm, rows of {length}", layer_norm.cutile_layer_norm, *arrays, 1e-5)
    yield _compare("transpose", transpose.cutile_transpose, random(16384, 16384, dtype=torch.float32))


def _compare(name: str, sample: Callable[..., Any], *args: Any, **options: Any) -> anytile.Result:
    """The sample chooses its own tiles and grid."""
    with mock.patch.object(ct, "launch") as launch:
        output = sample(*args, **options)
    _, grid, kernel, arguments = launch.call_args.args

    def run(backend: str) -> None:
        anytile.launch(torch.cuda.current_stream(), grid, kernel, arguments, backend=backend)

    outputs = []
    for backend in ("cuda", "nvidia"):
        output.fill_(float("nan"))
        run(backend)
        outputs.append(output.float().clone())
    error = torch.dist(*outputs) / outputs[1].norm()
    assert error < 2**-8, f"{name}: the two compilers' results differ by {error:.2g}"
    ours, theirs = device_times(lambda: run("cuda"), lambda: run("nvidia"), rounds=3)
    return anytile.Result(name=name, seconds=ours, peer="tileiras", peer_seconds=theirs)
