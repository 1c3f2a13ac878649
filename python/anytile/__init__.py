"""An open compiler and runtime for tile kernels."""

from anytile._core import CheckError, Error, __version__, launch, synchronize
from anytile._devices import Device, devices
from anytile._install import install
from anytile._measure import Result, assert_close, benchmark, result_table

__all__ = [
    "CheckError",
    "Device",
    "Error",
    "Result",
    "__version__",
    "assert_close",
    "benchmark",
    "devices",
    "install",
    "launch",
    "result_table",
    "synchronize",
]
