"""Finds the tensors that a kernel may reach through addresses that it is given as integers."""

import bisect
import gc
import sys
from collections.abc import Sequence
from typing import Any


def addressed_tensors(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """The live tensors that hold the address in an integer argument, or in a tensor of 64-bit integers."""
    torch = sys.modules.get("torch")
    if torch is None:
        return ()
    given = [each for each in arguments if isinstance(each, torch.Tensor) and not each.is_meta]
    tables = [each.flatten().tolist() for each in given if each.dtype in (torch.int64, torch.uint64)]
    addresses = sorted({number for table in [arguments, *tables] for number in table if type(number) is int})
    found = {}
    for tensor in gc.get_objects():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            continue
        if (
            tensor.is_nested
            or tensor.is_meta
            or tensor.numel() == 0
            or any(tensor.device != each.device for each in given)
        ):
            continue
        last = sum(
            (extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        start, end = tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
        if bisect.bisect_left(addresses, start) < bisect.bisect_left(addresses, end):
            found[start, end] = tensor
    return tuple(found[place] for place in sorted(found))
