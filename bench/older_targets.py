"""The code for GPUs before and after Hopper, which any later one runs as PTX."""

import dataclasses
import functools
import os
from unittest import mock

import torch
from device_workloads import Launch, Results, measure
from method import random
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import anytile
import kernels


def matmul(side: int = 4096) -> anytile.Result:
    a, b, c = (random(side, side, dtype=torch.float16) for _ in range(3))
    launch = Launch(
        kernels.matmul.replace_hints(), (a, b, c), [(128, 128, 32), (128, 256, 64), (256, 128, 64)], c
    )
    peer = "cuBLAS", functools.partial(torch.matmul, a, b, out=c)
    return measure("matmul f16", launch, a.float() @ b.float(), peer, flops=2 * side**3)


def attention(heads: int = 32, length: int = 4096, features: int = 128) -> anytile.Result:
    q, k, v, out = (random(1, heads, length, features, dtype=torch.float16) for _ in range(4))

    def flash_attention() -> None:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            functional.scaled_dot_product_attention(q, k, v)

    args, tiles = (q[0], k[0], v[0], out[0], features, False), [(64, 64), (128, 64)]
    launch = Launch(kernels.attention.replace_hints(), args, tiles, out, (length, heads), 1)
    expected = functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    peer = "FlashAttention-2", flash_attention
    return measure("attention f16", launch, expected, peer, flops=4 * heads * length**2 * features)


def on_each_target() -> Results:
    for target in ("compute_80", "compute_75"):
        with mock.patch.dict(os.environ, ANYTILE_CUDA_TARGET=target):
            for result in (matmul(), attention()):
                yield dataclasses.replace(result, name=f"{target}: {result.name}")


if __name__ == "__main__":
    print(anytile.result_table(on_each_target()))
