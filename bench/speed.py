"""The figures of docs/performance.md but those of hopper.py. Give "cpu" or "cuda" to run only those."""

import sys
from collections.abc import Iterator

import threadpoolctl

import anytile
import kernels
from workloads import NumPyArrays, TorchGpuArrays, Workloads


def on_cpu() -> Iterator[anytile.Result]:
    for pool in threadpoolctl.threadpool_info():
        print("Peer:", *(pool.get(key) for key in ("internal_api", "version", "architecture", "num_threads")))
    # Long rounds, because OpenBLAS's threads keep spinning for a while after its turn.
    run = Workloads(NumPyArrays(), "cpu", seconds=1.0)
    yield run.add(kernels.vector_add, (2**25,), (1024,))
    yield run.add(kernels.vector_add_gather, (2**25,), (1024,))
    yield run.add(kernels.matrix_add_gather, (2**13, 2**12), (1, 1024))
    yield run.softmax((4096, 4096), "float32")
    yield run.matmul(kernels.matmul, (2048, 2048, 2048), "float32", (128, 128, 64))


def on_gpu() -> Iterator[anytile.Result]:
    run = Workloads(TorchGpuArrays(), "cuda", rounds=9)
    yield run.add(kernels.vector_add, (2**28,), (1024,))
    yield run.add(kernels.vector_add_gather, (2**28,), (1024,))
    yield run.add(kernels.matrix_add_gather, (2**14, 2**14), (8, 128))
    for side in (4096, 8192):
        for kernel in (kernels.matmul_banded, kernels.matmul_transposed):
            yield run.matmul(kernel, (side, side, side), "bfloat16", (128, 256, 64))


def main() -> None:
    suites = {"cpu": on_cpu, "cuda": on_gpu}
    for device in anytile.devices():
        if (
            device.usable
            and device.backend in (sys.argv[1:] or suites)
            and (suite := suites.pop(device.backend, None))
        ):
            print(device)
            print(anytile.result_table(suite()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
