"""An open compiler and runtime for tile kernels.

PYTEST_DONT_REWRITE: this is a plugin of pytest, which would warn whenever it was imported first.
"""

import importlib
from typing import Any

from anytile import ops
from anytile._check import check, replay, save_launch
from anytile._core import (
    Bundle,
    CheckError,
    Communicator,
    Error,
    Finding,
    Report,
    StoredKernel,
    Stream,
    __version__,
    launch,
    specialise,
    synchronize,
)
from anytile._devices import Device, devices
from anytile._explain import Explanation, explain
from anytile._install import install
from anytile._measure import Result, assert_close, benchmark, result_table
from anytile._tune import Trial, tune

__all__ = [
    "Bundle",
    "CheckError",
    "Communicator",
    "Device",
    "Error",
    "Explanation",
    "Finding",
    "Report",
    "Result",
    "StoredKernel",
    "Stream",
    "Trial",
    "__version__",
    "assert_close",
    "benchmark",
    "check",
    "devices",
    "explain",
    "install",
    "launch",
    "ops",
    "replay",
    "result_table",
    "save_launch",
    "specialise",
    "synchronize",
    "tune",
]


def __getattr__(name: str) -> Any:
    """These import large packages, so each waits until it is used."""
    if name not in ("torch", "transformers"):
        raise AttributeError(f"module 'anytile' has no attribute '{name}'")
    return importlib.import_module(f"anytile.{name}")
