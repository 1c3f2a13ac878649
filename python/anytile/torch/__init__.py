"""Kernels as PyTorch operators, and a linear layer in FP8. Importing this defines `torch.ops.anytile.*`."""

from anytile.torch import _operators  # noqa: F401
from anytile.torch._custom_op import custom_op
from anytile.torch._fp8 import FP8Linear

__all__ = ["FP8Linear", "custom_op"]
