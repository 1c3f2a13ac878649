"""Runs each kernel of kernels.py on random inputs, checks it, and times it beside a library."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

import anytile
import kernels


class Arrays(Protocol):
    """Where the arrays live, and the library that the kernels are compared with."""

    name: str
    library: Any

    def random(self, shape: tuple[int, ...], dtype: str) -> Any: ...
    def precise(self, array: Any) -> Any: ...
    def softmax(self, array: Any) -> Any: ...


class NumPyArrays:
    name = "NumPy"
    library: Any = np

    def random(self, shape: tuple[int, ...], dtype: str) -> Any:
        return np.random.default_rng().standard_normal(shape, np.float32).astype(dtype)

    def precise(self, array: Any) -> Any:
        return array.astype(np.float64)

    def softmax(self, array: Any) -> Any:
        weights = np.exp(array - array.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)


class TorchGpuArrays:
    name = "PyTorch"

    def __init__(self) -> None:
        import torch

        self.library: Any = torch

    def random(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.library.randn(shape, device="cuda", dtype=getattr(self.library, dtype))

    def precise(self, array: Any) -> Any:
        return array.double()

    def softmax(self, array: Any) -> Any:
        return array.softmax(1)


class Workloads:
    def __init__(self, arrays: Arrays, backend: str, *, rounds: int = 7, seconds: float = 0.05) -> None:
        self.arrays, self.backend, self.rounds, self.seconds = arrays, backend, rounds, seconds

    def add(self, kernel: Any, shape: tuple[int, ...], tile: tuple[int, ...]) -> anytile.Result:
        a, b, c = (self.arrays.random(shape, "float32") for _ in range(3))
        return self._measure(
            f"{_name(kernel)} float32 {_size(shape)}",
            self._launcher(kernel, _grid(shape, tile), a, b, c, *tile),
            c,
            self.arrays.precise(a) + self.arrays.precise(b),
            (self.arrays.name, lambda: self.arrays.library.add(a, b, out=c)),
            bytes=3 * c.nbytes,
        )

    def matmul(
        self, kernel: Any, size: tuple[int, int, int], dtype: str, tile: tuple[int, ...]
    ) -> anytile.Result:
        m, n, k = size
        transposed = kernel is kernels.matmul_transposed
        a, b, c = (
            self.arrays.random(shape, dtype) for shape in [(m, k), (n, k) if transposed else (k, n), (m, n)]
        )
        right = b.T if transposed else b
        rows, columns = _grid((m, n), tile[:2])
        grid = (rows * columns,) if kernel is kernels.matmul_grouped_order else (rows, columns)
        return self._measure(
            f"{_name(kernel)} {dtype} {_size(size)}",
            self._launcher(kernel, grid, a, b, c, *tile),
            c,
            self.arrays.precise(a) @ self.arrays.precise(right),
            (self.arrays.name, lambda: self.arrays.library.matmul(a, right, out=c)),
            flops=2 * m * n * k,
        )

    def softmax(self, shape: tuple[int, int], dtype: str) -> anytile.Result:
        x, y = self.arrays.random(shape, dtype), self.arrays.random(shape, dtype)
        return self._measure(
            f"softmax {dtype} {_size(shape)}",
            self._launcher(kernels.softmax, shape[:1], x, y, 1, 1 << (shape[1] - 1).bit_length()),
            y,
            self.arrays.softmax(self.arrays.precise(x)),
            (self.arrays.name, lambda: self.arrays.softmax(x)),
            bytes=2 * y.nbytes,
        )

    def _launcher(self, kernel: Any, grid: tuple[int, ...], *args: Any) -> Callable[[], None]:
        return lambda: anytile.launch(None, grid, kernel, args, backend=self.backend)

    def _measure(
        self,
        name: str,
        ours: Callable[[], None],
        output: Any,
        expected: Any,
        peer: tuple[str, Callable[[], object]],
        **work: float,
    ) -> anytile.Result:
        output[...] = float("nan")  # An element that is never written must not pass.
        ours()
        anytile.assert_close(output, expected)
        times = anytile.benchmark({"ours": ours, "peer": peer[1]}, rounds=self.rounds, seconds=self.seconds)
        return anytile.Result(
            name=name, seconds=times["ours"], peer=peer[0], peer_seconds=times["peer"], **work
        )


def _name(kernel: Any) -> str:
    return next(name for name, value in vars(kernels).items() if value is kernel)


def _size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _grid(shape: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-extent // step) for extent, step in zip(shape, tile, strict=True))
