"""What anytile.ops needs of the library that an array belongs to."""

import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anytile._core import Error

_CACHE_LINE, _LARGE_BYTES = 64, 1 << 18
_DLPACK_CPU = 1


def empty(like: Any, shape: list[int], dtype: str) -> Any:
    """A new array of the same library and device, or None if anytile does not know how to make one."""
    kind: type = type(like)
    return _maker(kind, dtype)(like, shape)


@functools.cache
def _maker(kind: type, dtype: str) -> Callable[[Any, list[int]], Any]:
    if _is_tensor(kind):
        of_torch = getattr(sys.modules["torch"], dtype)
        # PyTorch parses separate numbers sooner than a list of them.
        return lambda like, shape: like.new_empty(*(shape if shape else [shape]), dtype=of_torch)
    if issubclass(kind, np.ndarray):
        if dtype.startswith(("bfloat", "float8")):
            importlib.import_module("ml_dtypes")  # It teaches NumPy those names.
        return functools.partial(_empty_of_numpy, np.dtype(dtype))
    if kind.__module__.partition(".")[0] == "cupy":
        return functools.partial(_empty_of_cupy, dtype)
    return functools.partial(_empty_of_another, dtype)


def _empty_of_another(dtype: str, like: Any, shape: list[int]) -> Any:
    if hasattr(like, "__dlpack_device__") and like.__dlpack_device__()[0] == _DLPACK_CPU:
        return _empty_of_numpy(np.dtype(dtype), like, shape)
    if not hasattr(like, "__array_namespace__"):
        return None
    library = like.__array_namespace__()
    return library.empty(tuple(shape), dtype=getattr(library, dtype), device=like.device)


def adopt(like: Any, result: Any) -> Any:
    """What `empty` made and a kernel filled, as an array of a library that follows the array API standard."""
    if (
        not isinstance(result, np.ndarray)
        or isinstance(like, np.ndarray)
        or not hasattr(like, "__array_namespace__")
    ):
        return result
    library = like.__array_namespace__()
    # NumPy exports no type of ml_dtypes, such as bfloat16, by DLPack.
    is_numpys_own = result.dtype.type.__module__ == "numpy"
    if not is_numpys_own:
        return library.asarray(result, device=like.device)
    adopted = library.from_dlpack(result)
    # Unless told otherwise, JAX narrows int64 to int32.
    if result.dtype == np.int64 and adopted.dtype != library.int64 and not np.array_equal(adopted, result):
        raise Error(
            f"the result needs int64, which {library.__name__} would wrap to {adopted.dtype}; "
            "enable its 64-bit types (jax_enable_x64), or pass a NumPy array as out"
        )
    return adopted


def _empty_of_numpy(dtype: np.dtype[Any], like: Any, shape: list[int]) -> Any:
    """Unlike NumPy's own, a large array is aligned to a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def _empty_of_cupy(dtype: str, like: Any, shape: list[int]) -> Any:
    with like.device:
        return sys.modules["cupy"].empty(shape, dtype)


def _is_tensor(kind: type) -> bool:
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor)


def type_name(x: Any) -> str:
    return str(x.dtype).removeprefix("torch.")


def as_seed(like: Any, seed: Any) -> Any:
    """An array of one integer. By default PyTorch draws it, which a CUDA graph then does at each replay."""
    if seed is None and _is_tensor(type(like)):
        return sys.modules["torch"].randint(2**63 - 1, (1,), device=like.device)
    if seed is not None and not isinstance(seed, int | np.integer):
        return seed
    array = empty(like, [1], "int64")
    array[...] = (
        np.random.default_rng().integers(2**63) if seed is None else (int(seed) + 2**63) % 2**64 - 2**63
    )
    return array


def is_complex(x: Any) -> bool:
    dtype = getattr(x, "dtype", None)
    return dtype.kind == "c" if isinstance(dtype, np.dtype) else getattr(dtype, "is_complex", None) is True


def as_pairs(x: Any) -> Any:
    """A view with a last axis for the real and imaginary parts, or for a real array, for the real part."""
    if isinstance(x, np.ma.MaskedArray):
        return x  # The binding refuses it.
    if _is_tensor(type(x)) and x.is_complex():
        return sys.modules["torch"].view_as_real(x.resolve_conj())
    return x[..., None].view(x.real.dtype) if is_complex(x) else x[..., None]


def as_complex(pairs: Any) -> Any:
    if _is_tensor(type(pairs)):
        return sys.modules["torch"].view_as_complex(pairs)
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
