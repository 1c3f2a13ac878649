"""Replacing PyTorch's functions, and registering kernels with it."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import torch

from anytile._core import Error
from anytile._stand_in.internals import AUTOGRAD_KEY, DEVICE_KEY, Function

# Registrations last as long as their library does.
ATEN = torch.library.Library("aten", "IMPL")
FALLBACKS = torch.library.Library("_", "IMPL")


def find_operator(name: str, namespace: str = "aten") -> Any:
    """By a name such as "add.Tensor"."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def replace_composite(name: str, kernel: Function) -> None:
    """`kernel` calls other operators, which autograd differentiates."""
    for key in (AUTOGRAD_KEY, DEVICE_KEY):
        ATEN.impl(name, kernel, key)


def replace_in(package: Any, replacements: Mapping[str, object]) -> None:
    """Also in the package's modules, which import these names from each other."""
    inner = [each for name, each in list(sys.modules.items()) if name.startswith(f"{package.__name__}.")]
    for name, replacement in replacements.items():
        original = getattr(package, name, None)
        if inspect.isfunction(replacement):
            replacement = _renamed(replacement, package.__name__, name)
        for module in (package, *inner):
            if module is package or (original and vars(module).get(name) is original):
                setattr(module, name, replacement)


def _renamed(function: Function, module: str, name: str) -> Function:
    """Tracers tell PyTorch's functions apart by identity, and write them down by name."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__module__, call.__name__, call.__qualname__ = module, name, name
    return call


def intercept_constructor(name: str, make_for_device: Function) -> None:
    """`torch.<name>(device, ...)` calls `make_for_device` when the device is the stand-in."""
    original = getattr(torch, name)
    default = "cpu" if name == "Generator" else "cuda"

    class Metaclass(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return cls.__subclasscheck__(type(value))

        def __subclasscheck__(cls, other: type) -> bool:
            return type.__subclasscheck__(original if cls is replacement else cls, other)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not replacement:
                return super().__call__(*args, **kwargs)
            device = args[0] if args else kwargs.get("device")
            if (
                "stream_id" in kwargs
                or len(args) > 2
                or torch.device(default if device is None else device).type != "cuda"
            ):
                return original(*args, **kwargs)
            return make_for_device(*args, **kwargs)

    replacement = Metaclass(name, (original,), {"__module__": "torch", "__doc__": original.__doc__})
    setattr(torch, name, replacement)


def returning(value: object) -> Function:
    return lambda *_, **__: value


def refusal(what: str) -> str:
    return f'{what} needs a real GPU; none was found, so the CPU stands in for "cuda"'


def refuse(what: str) -> NoReturn:
    raise Error(refusal(what))


def refusing(what: str) -> Function:
    return lambda *_, **__: refuse(what)
