"""What the binding asks PyTorch at every call, with all the private names that this takes."""

import sys
from collections.abc import Iterator

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

Tensor, Parameter = torch.Tensor, torch.nn.Parameter
is_grad_enabled = torch.is_grad_enabled
is_autocast_enabled = torch._C._is_any_autocast_enabled
increment_version = torch._C._increment_version
has_function_mode = torch._C._is_torch_function_mode_enabled

TRACERS = (
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)
"""Each says whether something records or transforms the operators that run."""

DUAL_LEVEL = "_current_level"
"""The attribute of `forward_ad` that is not negative while there are forward derivatives."""


def has_watching_function_mode() -> bool:
    """`torch.set_default_device` is a mode too, but only for functions that make tensors."""
    return not all(
        isinstance(mode, DeviceContext) for mode in torch.overrides._get_current_function_mode_stack()
    )


def with_own_version(x: torch.Tensor) -> torch.Tensor:
    """An alias that counts its own writes. Views share one count, and inference tensors have none."""
    if not x.is_inference():
        return x.data
    with torch.inference_mode(False):
        if x.layout != torch.strided:
            return x.clone()
        alias = torch.empty(0, dtype=x.dtype, device=x.device)
        return alias.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


def counting_versions() -> "torch._C._SetExcludeDispatchKeyGuard":
    """PyTorch may have stopped counting writes by the time that it calls an operator's kernel."""
    return torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False)


def has_tangent(arguments: tuple[object, ...]) -> bool:
    return getattr(forward_ad, DUAL_LEVEL) >= 0 and any(
        isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in arguments
    )


def what_would_be_lost(arguments: object) -> str | None:
    """If a call that is no operator took these arguments. Modes that only look, or count, lose nothing."""
    tensors = tuple(_tensors_in(arguments))
    if tensors and _is_recording():
        return "the trace would leave it out"
    return "it would drop a forward derivative" if has_tangent(tensors) else None


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for member in value:
            yield from _tensors_in(member)


def _is_recording() -> bool:
    if torch._C._is_tracing():
        # It records an autograd.Function whole. Only that and inference mode turn forward derivatives off.
        return bool(torch._C._is_fwd_grad_enabled()) or torch.is_inference_mode_enabled()
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None
