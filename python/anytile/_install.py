"""Running programs that were written for NVIDIA's launcher, unchanged."""

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

from anytile._core import Error, has_gpu

_STARTUP = str(Path(__file__).with_name("_startup"))
_CAPABILITY_WITHOUT_GPU = (10, 0)  # The first at which cuTile programs use FP4.
_is_installed = False


def install() -> None:
    """Route cuda.tile.launch and cuda.tile.tune through anytile, here and in Python subprocesses.

    Triton's launches follow if there is no GPU, or ANYTILE_BACKEND names a backend.
    With no GPU, the CPU also stands in for PyTorch's "cuda" device.
    """
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if _STARTUP not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, *paths]))
    _patch_on_import(announce=True)


def install_in_child() -> None:
    _patch_on_import(announce=False)


def _patch_on_import(*, announce: bool) -> None:
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    torch_came_first = "torch" in sys.modules

    def patch_cutile() -> None:
        from anytile import _cutile

        _cutile.route_through_anytile(_claimed_capability())

    def patch_torch() -> None:
        import torch

        from anytile import _stand_in

        if not has_gpu() and not (torch.version.hip and torch.cuda.device_count()):
            _stand_in.install(is_late=torch_came_first)
            if announce:
                print('anytile: no GPU was found, so PyTorch\'s "cuda" device is the CPU', file=sys.stderr)
        if capability := _claimed_capability():
            _stand_in.internals.claim_capability(capability)

    def patch_triton() -> None:
        from anytile import _triton

        _triton.route_through_anytile()

    for name, patch in {"cuda.tile": patch_cutile, "torch": patch_torch, "triton": patch_triton}.items():
        if name in sys.modules:
            patch()
        else:
            sys.meta_path.insert(0, _AfterImport(name, patch))


@functools.cache
def _claimed_capability() -> tuple[int, int] | None:
    text = os.environ.get("ANYTILE_CAPABILITY")
    if not text:
        return None if has_gpu() else _CAPABILITY_WITHOUT_GPU
    major, _, minor = text.partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise Error(f"ANYTILE_CAPABILITY is {text!r}; set it to a compute capability such as 10.0")
    return int(major), int(minor)


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls a function once a module has been imported, so that programs that never use it pay nothing."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action, self._searching = name, action, False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            spec.loader = _LoaderThen(spec.loader, self._act)  # type: ignore[assignment]
        return spec

    def _act(self) -> None:
        if self in sys.meta_path:  # Once only, though the module may be reloaded.
            sys.meta_path.remove(self)
            self._action()


class _LoaderThen:
    """Wraps a loader, which may be serving other modules too, as pytest's does."""

    def __init__(self, loader: importlib.abc.Loader, action: Callable[[], None]) -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action()
