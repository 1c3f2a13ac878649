"""The members of a tensor that look for the real CUDA device, and not for its name."""

from typing import Any

import torch

from anytile._stand_in import internals, memory
from anytile._stand_in.patching import ATEN, refusing


def _cuda(
    self: Any, device: Any = None, non_blocking: bool = False, *, memory_format: Any = torch.preserve_format
) -> Any:
    target = torch.device("cuda" if device is None else device)
    if not memory.is_device(target):
        raise RuntimeError("Invalid device, must be cuda device")
    return self.to(target, non_blocking=non_blocking, memory_format=memory_format)


def _uses_device(graph: Any) -> bool:
    values = (node.meta.get("example_value") for node in graph.graph.nodes)
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)


def install() -> None:
    _cuda.__name__ = "cuda"
    torch.Tensor.cuda = _cuda
    torch.Tensor.is_cuda = property(lambda self: self.device.type == "cuda")
    internals.allow_swapping_data(ATEN)
    internals.replace_sharing_between_processes(refusing('sharing a "cuda" tensor with another process'))
    internals.bypass_inductor(_uses_device)  # It would generate Triton.
