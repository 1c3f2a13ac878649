"""The sizes at which Hopper is measured."""

import torch

MATMUL_SHAPES = [
    *((side, side, side) for side in (1024, 2048, 4096, 8192)),
    (8192, 14336, 4096),
    (128, 14336, 4096),
    (4000, 4104, 4056),
]
ATTENTION_CASES = [
    (shape, causal)
    for shape in [(4, 32, 4096, 128), (1, 32, 16384, 128), (4, 32, 4096, 64)]
    for causal in (False, True)
]
ROW_ELEMENTS = 2**28


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda").to(dtype)
