"""An open compiler and runtime for tile kernels."""

from anytile._core import (
    Bundle,
    CheckError,
    Error,
    StoredKernel,
    __version__,
    launch,
    specialise,
    synchronize,
)
from anytile._devices import Device, devices
from anytile._install import install
from anytile._measure import Result, assert_close, benchmark, result_table
from anytile._tune import Trial, tune

__all__ = [
    "Bundle",
    "CheckError",
    "Device",
    "Error",
    "Result",
    "StoredKernel",
    "Trial",
    "__version__",
    "assert_close",
    "benchmark",
    "devices",
    "install",
    "launch",
    "result_table",
    "specialise",
    "synchronize",
    "tune",
]
