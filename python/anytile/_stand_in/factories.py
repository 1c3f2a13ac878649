"""The arguments of PyTorch's factory functions that a backend written in Python never gets to see.

pin_memory=True asks for an allocator, which such a backend cannot have. And a torch.device("cuda") that was
made before the stand-in took that name still means the real device.
"""

from typing import Any

import torch

from anytile._stand_in import generators, internals, memory, pinning
from anytile._stand_in.internals import Function

_FUNCTIONS = """
    empty empty_strided empty_permuted zeros ones full eye arange linspace logspace rand randn randint
    randperm tensor as_tensor scalar_tensor
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like
"""
_METHODS = "new_empty new_empty_strided new_zeros new_ones new_full"


def _renewed(value: Any) -> Any:
    return torch.device(str(value)) if type(value) is torch.device and memory.is_device(value) else value


def _wrap(factory: Function, *, is_method: bool) -> Function:
    is_like = factory.__name__.endswith("_like")

    def make(*args: Any, **kwargs: Any) -> Any:
        # Modes and subclasses must be shown the function that the program called. For methods PyTorch does.
        model = args[0] if is_like and args else None
        if not is_method and torch.overrides.has_torch_function_unary(model):
            return torch.overrides.handle_torch_function(make, (model,), *args, **kwargs)
        if "device" in kwargs:
            kwargs["device"] = _renewed(kwargs["device"])
        if kwargs.get("pin_memory") is True:
            return pinning.mark(factory(*args, **kwargs | {"pin_memory": False}))
        made = factory(*args, **kwargs)
        if isinstance(kwargs.get("generator"), generators.DeviceGenerator) and made.is_cpu:
            raise RuntimeError("Expected a 'cpu' device type for generator but found 'cuda'")
        return made

    return make


def install() -> None:
    for name in _FUNCTIONS.split():
        internals.replace_builtin(name, _wrap(getattr(torch, name), is_method=False))
    for name in _METHODS.split():
        method = _wrap(getattr(torch.Tensor, name), is_method=True)
        method.__name__ = name
        setattr(torch.Tensor, name, method)


def accept_earlier_devices() -> None:
    """Only a program that imported PyTorch before the stand-in can have one to move tensors to."""
    move = torch.Tensor.to

    def to(*args: Any, **kwargs: Any) -> Any:
        return move(*map(_renewed, args), **{name: _renewed(value) for name, value in kwargs.items()})

    torch.Tensor.to = to
