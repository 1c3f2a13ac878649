"""The sizes at which a GPU is measured, and how."""

from collections.abc import Callable

import torch

import anytile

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
_CALLS_IN_A_GRAPH = 10


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda").to(dtype)


def stream_times(*functions: Callable[[], object]) -> list[float]:
    """For a copy, which a graph would run a fifth slower."""
    return list(
        anytile.benchmark({str(i): each for i, each in enumerate(functions)}, rounds=9, seconds=0.03).values()
    )


def device_times(*functions: Callable[[], object], rounds: int = 9, seconds: float = 0.03) -> list[float]:
    """Of one call of each. The calls are replayed from CUDA graphs, so the host's share does not count."""
    replays = {}
    for number, function in enumerate(functions):
        function()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(_CALLS_IN_A_GRAPH):
                function()
        replays[str(number)] = graph.replay
    return [
        time / _CALLS_IN_A_GRAPH
        for time in anytile.benchmark(replays, rounds=rounds, seconds=seconds).values()
    ]
