"""The opencl backend beside cuda, on one NVIDIA GPU. Both times are the kernel's own, without copies."""

import os
from collections.abc import Callable

os.environ["ANYTILE_CACHE_DIR"] = ""  # or tuning would give its stored times

import torch
from method import ROW_ELEMENTS, device_times, random

import anytile
import kernels

ROW = 4096


def compare(
    name: str,
    kernel: object,
    blocks: int,
    inputs: list[torch.Tensor],
    constants: tuple[int, ...],
    reference: Callable[..., torch.Tensor],
) -> anytile.Result:
    expected = reference(*(each.float() for each in inputs))
    output = torch.zeros_like(inputs[0])
    on_host = [each.cpu() for each in (*inputs, output)]
    # Tuning one configuration gives the median of five launches, by the device's own clock.
    (trial,) = anytile.tune(
        None,
        lambda _: (blocks,),
        kernel,
        lambda _: (*on_host, *constants),
        [None],
        backend="opencl",
        progress=False,
    )
    (cuda,) = device_times(
        lambda: anytile.launch(None, (blocks,), kernel, (*inputs, output, *constants)), rounds=5
    )
    for result in (output, on_host[-1].cuda()):
        # No absolute tolerance, which most of a softmax would fall within.
        torch.testing.assert_close(
            result.float(), expected, atol=0, rtol=max(torch.finfo(result.dtype).eps, 1e-5)
        )
    moved = sum(each.nbytes for each in on_host)
    return anytile.Result(name=name, seconds=trial.seconds, bytes=moved, peer="cuda", peer_seconds=cuda)


def main() -> None:
    print(*(device for device in anytile.devices() if device.backend in ("cuda", "opencl")), sep="\n")
    terms = [random(ROW_ELEMENTS, dtype=torch.float32) for _ in range(2)]
    results = [compare("Add f32", kernels.vector_add, ROW_ELEMENTS // 1024, terms, (1024,), torch.add)]
    for name, dtype in {"bf16": torch.bfloat16, "f32": torch.float32}.items():
        rows = random(ROW_ELEMENTS // ROW, ROW, dtype=dtype)
        results.append(
            compare(f"Softmax {name}", kernels.softmax, len(rows), [rows], (1, ROW), lambda x: x.softmax(1))
        )
    print(anytile.result_table(results))


if __name__ == "__main__":
    main()
