"""Triton's tutorials and Liger-Kernel's operations, at sizes that models have.

A workload makes its inputs, runs forward and perhaps backward, and returns every result.
"""

import ast
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from method import random

Workload = Callable[[], list[torch.Tensor]]
TOKENS, HIDDEN, INTERMEDIATE, VOCABULARY = 8192, 4096, 14336, 128256
HALF, FLOAT = torch.float16, torch.float32


@functools.cache
def _from_tutorial(folder: Path, number: int, name: str) -> Any:
    """Runs the tutorial as far as the definition of `name`, since its own benchmarks follow."""
    (file,) = folder.glob(f"{number:02}-*.py")
    scope: dict[str, Any] = {"__name__": file.stem, "__file__": str(file), "is_tileir": lambda: False}
    for statement in ast.parse(file.read_bytes()).body:
        exec(compile(ast.Module([statement], []), file, "exec"), scope)
        if name in scope:
            break
    return scope[name]


def _with_gradients(function: Callable[..., Any], *args: Any) -> list[torch.Tensor]:
    leaves = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
    # Some operations overwrite their inputs, which a leaf forbids.
    results = function(*(arg.clone() if any(arg is leaf for leaf in leaves) else arg for arg in args))
    results = [each for each in (results if isinstance(results, tuple) else [results]) if each is not None]
    kept = [result.detach().clone() for result in results]
    return [*kept, *torch.autograd.grad(results, leaves, [torch.randn_like(each) for each in results])]


def _learnt(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> torch.Tensor:
    return (random(*shape, dtype=dtype) * scale).requires_grad_()


def _integers(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, device="cuda")


def tutorials(folder: Path) -> dict[str, Workload]:
    get = functools.partial(_from_tutorial, folder)
    count = 2**26

    def matmul(m: int, n: int, k: int) -> Workload:
        return lambda: [get(3, "matmul")(random(m, k, dtype=HALF), random(k, n, dtype=HALF))]

    def layer_norm() -> list[torch.Tensor]:
        x, weight, bias = (_learnt(*shape, dtype=HALF) for shape in [(TOKENS, HIDDEN), [HIDDEN], [HIDDEN]])
        return _with_gradients(get(5, "layer_norm"), x, (HIDDEN,), weight, bias, 1e-5)

    def attention(features: int, *, causal: bool) -> Workload:
        def run() -> list[torch.Tensor]:
            q, k, v = (_learnt(4, 32, 4096, features, dtype=HALF) for _ in range(3))
            return _with_gradients(get(6, "attention"), q, k, v, causal, features**-0.5, False, False)

        return run

    def arcsine() -> list[torch.Tensor]:
        x, y = torch.rand(count, device="cuda"), torch.empty(count, device="cuda")
        get(7, "asin_kernel")[(count // 1024,)](x, y, count, BLOCK_SIZE=1024)
        return [y]

    def grouped(name: str, b_shape: tuple[int, int]) -> Workload:
        return lambda: get(8, name)(
            [random(m, HIDDEN, dtype=HALF) for m in (2048, 1024, 512, 1536)],
            [random(*b_shape, dtype=HALF) for _ in range(4)],
        )

    def persistent(name: str, *, has_descriptors: bool) -> Workload:
        def run() -> list[torch.Tensor]:
            a, b = random(TOKENS, HIDDEN, dtype=HALF), random(8192, HIDDEN, dtype=HALF)
            return [get(9, name)(a, b, False) if has_descriptors else get(9, name)(a, b.T)]

        return run

    return {
        "1 add": lambda: [get(1, "add")(random(count, dtype=FLOAT), random(count, dtype=FLOAT))],
        "2 softmax": lambda: [get(2, "softmax")(random(TOKENS, HIDDEN, dtype=FLOAT))],
        "3 matmul 4096³": matmul(4096, 4096, 4096),
        "3 matmul 4000x14336x4096": matmul(4000, INTERMEDIATE, HIDDEN),
        "4 dropout": lambda: [get(4, "dropout")(random(count, dtype=FLOAT), _integers(2, count).int(), 0.5)],
        "4 seeded dropout": lambda: [get(4, "seeded_dropout")(random(count, dtype=FLOAT), 0.5, 123)],
        "5 layer norm": layer_norm,
        "6 causal attention, 128": attention(128, causal=True),
        "6 attention, 64": attention(64, causal=False),
        "7 arcsine": arcsine,
        "8 grouped": grouped("group_gemm_fn", (HIDDEN, 2048)),
        "8 grouped by TMA": grouped("group_gemm_tma_fn", (2048, HIDDEN)),
        "9 plain": persistent("matmul", has_descriptors=False),
        "9 persistent": persistent("matmul_persistent", has_descriptors=False),
        "9 TMA": persistent("matmul_tma", has_descriptors=True),
        "9 persistent TMA": persistent("matmul_tma_persistent", has_descriptors=True),
        "9 descriptors": persistent("matmul_descriptor_persistent", has_descriptors=True),
    }


def _liger(module: str, name: str, make_arguments: Callable[[], tuple[Any, ...]]) -> tuple[str, Workload]:
    def run() -> list[torch.Tensor]:
        function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function")
        return _with_gradients(function.apply, *make_arguments())

    return name, run


def liger() -> dict[str, Workload]:
    def rows(width: int = HIDDEN) -> torch.Tensor:
        return _learnt(TOKENS, width)

    def distribution() -> torch.Tensor:
        return random(1024, VOCABULARY, dtype=FLOAT).softmax(-1)

    def heads(count: int) -> torch.Tensor:
        return _learnt(4, 2048, count, 128).transpose(1, 2)

    def group_norm() -> tuple[Any, ...]:
        x, weight, bias = (_learnt(*shape, dtype=FLOAT) for shape in [(32, 256, 4096), [256], [256]])
        return x, weight, bias, 256, 32, 1e-6

    def experts() -> tuple[Any, ...]:
        weights, chosen = random(4096, 64).softmax(-1).topk(8)
        matrices = _learnt(64, 1536, 2048, scale=0.02), _learnt(64, 2048, 768, scale=0.02)
        return _learnt(4096, 2048), *matrices, chosen.int(), weights

    def rotations(*shape: int) -> tuple[torch.Tensor, torch.Tensor]:
        angles = random(*shape, 128)
        return angles.cos(), angles.sin()

    def llama4_rope() -> tuple[Any, ...]:
        return heads(40).transpose(1, 2), heads(8).transpose(1, 2), random(2048, 64, dtype=torch.complex64)

    def logits() -> tuple[Any, ...]:
        return _learnt(4096, VOCABULARY), _integers(VOCABULARY, 4096), None

    def vectors(count: int) -> list[torch.Tensor]:
        return [_learnt(HIDDEN) for _ in range(count)]

    return dict(
        [
            _liger("attn_res", "AttnRes", lambda: (_learnt(8, 2, 2048, HIDDEN), *vectors(2), 1e-6)),
            _liger("cross_entropy", "CrossEntropy", logits),
            _liger("dyt", "DyT", lambda: (rows(), _learnt(1), *vectors(2))),
            _liger(
                "experimental.embedding",
                "Embedding",
                lambda: (_learnt(32000, HIDDEN, dtype=FLOAT), _integers(32000, TOKENS)),
            ),
            _liger("fused_add_rms_norm", "FusedAddRMSNorm", lambda: (rows(), rows(), *vectors(1), 1e-6)),
            _liger("fused_moe", "FusedMoE", experts),
            _liger("geglu", "GELUMul", lambda: (rows(INTERMEDIATE), rows(INTERMEDIATE))),
            _liger("group_norm", "GroupNorm", group_norm),
            _liger("jsd", "JSD", lambda: (distribution().log().requires_grad_(), distribution().log())),
            _liger("kl_div", "KLDivLoss", lambda: (distribution().log().requires_grad_(), distribution())),
            _liger("layer_norm", "LayerNorm", lambda: (rows(), *vectors(2), 1e-6)),
            _liger("llama4_rope", "Llama4Rope", llama4_rope),
            _liger("mhc", "MHCPre", lambda: (_learnt(2, 2048, 4, HIDDEN), _learnt(2, 2048, 4, dtype=FLOAT))),
            _liger(
                "modulated_rms_norm", "ModulatedRMSNorm", lambda: (rows(), *vectors(1), rows(), rows(), 1e-6)
            ),
            _liger(
                "multi_token_attention",
                "MultiTokenAttention",
                lambda: (_learnt(256, 4, 128, 128), _learnt(4, 4, 3, 3), None, 1, 1),
            ),
            _liger(
                "fused_neighborhood_attention",
                "FusedNeighborhoodAttention",
                lambda: tuple(_learnt(2, 8, 2048, 64) for _ in range(3)),
            ),
            _liger("poly_norm", "PolyNorm", lambda: (rows(), _learnt(3), _learnt())),
            _liger(
                "qwen2vl_mrope",
                "Qwen2VLMRope",
                lambda: (heads(32), heads(8), *rotations(3, 4, 2048), [16, 24, 24]),
            ),
            _liger("relu_squared", "ReLUSquared", lambda: (rows(INTERMEDIATE),)),
            _liger("rms_norm", "RMSNorm", lambda: (rows(), *vectors(1), 1e-6)),
            (
                "RMSNorm of heads",
                _liger("rms_norm", "RMSNorm", lambda: (_learnt(2**18, 128), _learnt(128), 1e-6))[1],
            ),
            _liger("rope", "Rope", lambda: (heads(32), heads(8), *rotations(1, 2048))),
            _liger("softmax", "Softmax", lambda: (rows(),)),
            _liger("sparsemax", "Sparsemax", lambda: (_learnt(TOKENS, HIDDEN, dtype=FLOAT), -1)),
            _liger("swiglu", "SiLUMul", lambda: (rows(INTERMEDIATE), rows(INTERMEDIATE))),
            _liger("tvd", "TVDLoss", lambda: (distribution().requires_grad_(), distribution())),
        ]
    )
