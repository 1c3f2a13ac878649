"""An MLP whose hidden units are shared out among ranks, checked against the whole MLP on one.

mpirun -n 4 python examples/tensor_parallel.py [cuda]
"""

import sys
from typing import Any

import cuda.tile as ct
import numpy as np

import anytile
import kernels

BATCH, WIDTH, HIDDEN, TILE = 48, 64, 192, 32


@ct.kernel
def relu(x: ct.Array, tile: kernels.Size) -> None:
    index = (ct.bid(0), ct.bid(1))
    ct.store(x, index, ct.maximum(ct.load(x, index, (tile, tile)), 0))


def on(device: str, array: Any) -> Any:
    if device == "cpu":
        return np.ascontiguousarray(array)
    import torch

    return torch.tensor(array, device=device)


def grid_for(matrix: Any) -> list[int]:
    return [ct.cdiv(extent, TILE) for extent in matrix.shape]


def matmul(device: str, a: Any, b: Any) -> Any:
    product = on(device, np.zeros((a.shape[0], b.shape[1]), np.float32))
    anytile.launch(None, grid_for(product), kernels.matmul, (a, b, product, TILE, TILE, TILE))
    return product


def mlp(device: str, x: Any, up: Any, down: Any) -> Any:
    hidden = matmul(device, x, on(device, up))
    anytile.launch(None, grid_for(hidden), relu, (hidden, TILE))
    return matmul(device, hidden, on(device, down))


def main(backend: str = "cpu") -> None:
    device = backend if backend == "cpu" else f"{backend}:{anytile.Communicator.local_rank()}"
    world = anytile.Communicator(device)

    # Every rank has the same weights, as if from one file. Only rank 0 has the input.
    up = np.random.default_rng(0).standard_normal((WIDTH, HIDDEN), np.float32) / WIDTH**0.5
    down = np.random.default_rng(1).standard_normal((HIDDEN, WIDTH), np.float32) / HIDDEN**0.5
    x = on(device, np.random.default_rng(2).standard_normal((BATCH, WIDTH), np.float32) * (world.rank == 0))
    world.broadcast(x)

    # A hidden unit needs one column of `up` and one row of `down`, so only the outputs are exchanged.
    own = slice(HIDDEN * world.rank // world.size, HIDDEN * (world.rank + 1) // world.size)
    y = mlp(device, x, up[:, own], down[own])
    world.all_reduce(y, y)
    world.synchronize()

    anytile.assert_close(y, mlp(device, x, up, down), rtol=1e-5, atol=1e-5)
    if world.rank == 0:
        print(f"The MLP on {world.size} ranks matches the MLP on one")


if __name__ == "__main__":
    main(*sys.argv[1:])
