"""torch.distributed on the stand-in: Gloo takes its tensors, and NCCL is refused."""

import warnings

import torch

from anytile._stand_in import internals, operators
from anytile._stand_in.patching import refusing

_C10D = torch.library.Library("c10d", "IMPL")


def install() -> None:
    if not torch.distributed.is_available():
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That these take the place of PyTorch's kernels.
        for name in internals.operators_with_kernel(internals.DEVICE_KEY, "c10d"):
            _C10D.impl(name, operators.on_host("c10d", name), internals.DEVICE_KEY)
    if torch.distributed.is_nccl_available():
        torch.distributed.ProcessGroupNCCL.__init__ = refusing("the NCCL backend of torch.distributed")
