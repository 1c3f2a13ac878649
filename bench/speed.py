"""The GPU's figures in docs/performance.md that hopper.py does not give."""

from collections.abc import Iterator

import anytile
import kernels
from workloads import TorchGpuArrays, Workloads


def on_gpu() -> Iterator[anytile.Result]:
    run = Workloads(TorchGpuArrays(), "cuda", rounds=9)
    yield run.add(kernels.vector_add, (2**28,), (1024,))
    yield run.add(kernels.vector_add_gather, (2**28,), (1024,))
    yield run.add(kernels.matrix_add_gather, (2**14, 2**14), (8, 128))
    for side in (4096, 8192):
        for kernel in (kernels.matmul_grouped_order, kernels.matmul_transposed):
            yield run.matmul(kernel, (side, side, side), "bfloat16", (128, 256, 64))


if __name__ == "__main__":
    print(anytile.result_table(on_gpu()))
