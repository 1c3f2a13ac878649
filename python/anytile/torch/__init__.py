"""Kernels as PyTorch operators, and a linear layer in FP8."""

from anytile.torch._custom_op import custom_op
from anytile.torch._fp8 import FP8Linear

__all__ = ["FP8Linear", "custom_op"]
