"""A launch in a form that can be stored, and made again in another process with like arguments."""

import functools
import importlib
from dataclasses import dataclass
from typing import Any

import cuda.tile as ct
import torch

# Integers may be indices or lengths, so up to this many are kept. Other memory is drawn anew.
_MOST_KEPT = 2**20
_SAMPLED = 2**16


@dataclass(frozen=True)
class Memory:
    """One allocation, which several arrays may share."""

    dtype: torch.dtype
    count: int
    kept: torch.Tensor | None = None
    bounds: tuple[int, int] = (0, 0)
    mean: float = 0
    deviation: float = 1

    @staticmethod
    def of(array: torch.Tensor) -> "Memory":
        whole = array.detach().new_empty(0).set_(array.untyped_storage())
        if not whole.is_floating_point():
            if len(whole) <= _MOST_KEPT:
                return Memory(whole.dtype, len(whole), kept=whole.cpu())
            return Memory(whole.dtype, len(whole), bounds=(int(whole.min()), int(whole.max())))
        deviation, mean = map(float, torch.std_mean(whole[:_SAMPLED].float(), correction=0))
        is_tame = abs(mean) + deviation < 1e3  # An output may hold anything.
        return Memory(whole.dtype, len(whole), None, (0, 0), *((mean, deviation) if is_tame else (0, 1)))

    def fill(self) -> torch.Tensor:
        if self.kept is not None:
            return self.kept.cuda()
        if not self.dtype.is_floating_point:
            low, high = self.bounds
            return torch.randint(low, high + 1, (self.count,), dtype=self.dtype, device="cuda")
        drawn = torch.empty(
            self.count, dtype=self.dtype if self.dtype.itemsize > 1 else torch.half, device="cuda"
        )
        return drawn.normal_(self.mean, self.deviation).to(self.dtype)


@dataclass(frozen=True)
class Array:
    memory: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class RecordedLaunch:
    test: str
    module: str
    name: str
    hints: dict[str, Any]
    grid: tuple[int, ...]
    args: tuple[Any, ...]
    memories: tuple[Memory, ...]

    @staticmethod
    def of(test: str, grid: Any, kernel: Any, args: Any) -> "RecordedLaunch":
        numbers: dict[int, int] = {}
        memories: list[Memory] = []

        def describe(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(describe, value))
            if not isinstance(value, torch.Tensor):
                return value
            number = numbers.setdefault(value.untyped_storage().data_ptr(), len(numbers))
            if number == len(memories):
                memories.append(Memory.of(value))
            return Array(number, value.dtype, tuple(value.shape), value.stride(), value.storage_offset())

        function, by_target = kernel._pyfunc, kernel._compiler_options.hints_by_target()
        hints = by_target["default"] | by_target.get(
            "sm_{}{}".format(*torch.cuda.get_device_capability()), {}
        )
        described = tuple(map(describe, args))
        return RecordedLaunch(
            test, function.__module__, function.__name__, hints, tuple(grid), described, tuple(memories)
        )

    @functools.cached_property
    def kernel(self) -> Any:
        return ct.kernel(getattr(importlib.import_module(self.module), self.name)._pyfunc, **self.hints)

    def arguments(self, memories: list[torch.Tensor]) -> tuple[Any, ...]:
        def make(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(make, value))
            if not isinstance(value, Array):
                return value
            return (
                memories[value.memory].view(value.dtype).as_strided(value.shape, value.strides, value.offset)
            )

        return tuple(map(make, self.args))
