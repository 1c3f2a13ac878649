"""Pinned host memory. With no GPU any memory will do, so pinning only marks a storage."""

from typing import Any

from anytile._stand_in import internals
from anytile._stand_in.patching import ATEN


def mark(tensor: Any) -> Any:
    if not tensor.is_cpu:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    tensor.untyped_storage().anytile_is_pinned = True
    return tensor


def _is_pinned(tensor: Any, _device: Any = None) -> bool:
    return hasattr(tensor.untyped_storage(), "anytile_is_pinned")


def _pinned_copy(tensor: Any, _device: Any = None) -> Any:
    return mark(tensor.new_empty_strided(tensor.shape, tensor.stride())).copy_(tensor)


def install() -> None:
    ATEN.impl("is_pinned", internals.as_kernel(_is_pinned), "CPU")
    for key in ("CPU", internals.DEVICE_KEY):
        ATEN.impl("_pin_memory", internals.as_kernel(_pinned_copy), key)
