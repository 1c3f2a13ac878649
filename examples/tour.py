"""What `make run` runs: every example kernel on the best device, checked and timed."""

import importlib.util
import os
import sys

import anytile
import kernels
from workloads import Arrays, NumPyArrays, TorchGpuArrays, Workloads


def torch_sees_gpu() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return bool(torch.cuda.is_available())


def main() -> None:
    devices = anytile.devices()
    print("Devices:", *(f"  {device}" for device in devices), sep="\n")
    has_gpu = any(device.usable and device.backend == "cuda" for device in devices)
    backend = os.environ.get("ANYTILE_BACKEND") or ("cuda" if has_gpu else "cpu")
    on_gpu = backend == "cuda" and has_gpu and torch_sees_gpu()
    arrays: Arrays = TorchGpuArrays() if on_gpu else NumPyArrays()
    print(f"Using the {backend} backend, on {arrays.name} arrays.", flush=True)
    if backend in ("cuda", "opencl") and not on_gpu:
        print("The times include copying the arrays to the device and back.")

    # check and opencl are here to be right, not fast.
    side = 8192 if on_gpu else 2048 if backend in ("cpu", "cuda") else 256
    dtype, tile = ("bfloat16", (128, 256, 64)) if on_gpu else ("float32", (128, 128, 64))
    # On a CPU the rounds are long, because OpenBLAS's threads keep spinning for a while after its turn.
    run = Workloads(arrays, backend, rounds=3, seconds=0.6 if backend == "cpu" else 0.05)
    results = [
        run.add(kernels.vector_add, (side * side,), (1024,)),
        run.add(kernels.vector_add_gather, (side * side,), (1024,)),
        run.add(kernels.matrix_add_gather, (side, side), (1, min(side, 1024))),
        *(
            run.matmul(kernel, (side, side, side), dtype, tile)
            for kernel in (kernels.matmul, kernels.matmul_grouped_order, kernels.matmul_transposed)
        ),
        run.softmax((side, min(side, 4096)), dtype),
    ]
    print(f"\n{anytile.result_table(results)}\n")
    print("Every result matches a float64 reference. Ratio is the peer's time over anytile's.")


if __name__ == "__main__":
    try:
        main()
    except anytile.Error as error:
        sys.exit(f"anytile: {error}")
