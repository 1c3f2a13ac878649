"""What Triton has for a driver where there is no GPU."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any


class DriverWithoutGpu:
    """Answers what programs, and Triton's tuner, ask of the GPU's driver."""

    _PROPERTIES = (
        ("max_shared_mem", 232448),
        ("max_num_regs", 65536),
        ("multiprocessor_count", 4),
        ("warpSize", 32),
    )
    utils = property(lambda self: self)

    def __init__(self, target: object) -> None:
        self._target = target

    def get_device_properties(self, _device: object) -> dict[str, int]:
        return dict(self._PROPERTIES)

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, _cache: None) -> None:
        pass

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _time_once


def _time_once(call: Callable[[], None], quantiles: Sequence[float], **_: object) -> list[float]:
    """In milliseconds. The first call compiles, which matters little beside a checked launch."""
    for _turn in range(1 if os.environ.get("ANYTILE_BACKEND") == "check" else 2):
        start = time.perf_counter()
        call()
    return [1e3 * (time.perf_counter() - start)] * len(quantiles)
