"""A stand-in for PyTorch's "cuda" device, for machines with no GPU.

PyTorch reserves one device type, PrivateUse1, for backends written outside it. The stand-in is such a
backend, under the name "cuda". Its tensors keep their values in host memory, and its operators run PyTorch's
CPU kernels on that memory. To PyTorch it is a device like any other, so moves, views, autograd and threads
need no imitation, and operations on CPU tensors never come here.
"""

import os

from anytile import _core
from anytile._stand_in import (
    autocast,
    composites,
    cuda_module,
    distributed,
    factories,
    generators,
    internals,
    legacy_types,
    memory,
    operators,
    pinning,
    streams,
    tensors,
)


def install(*, is_late: bool) -> None:
    """`is_late` if the program has been able to use PyTorch already."""
    internals.register_backend()
    for part in (memory, operators, composites, autocast, generators, pinning, factories, streams):
        part.install()
    for part in (tensors, legacy_types, cuda_module, distributed):
        part.install()
    if is_late:
        factories.accept_earlier_devices()
    os.environ.setdefault("USE_HUB_KERNELS", "0")  # transformers would download binaries for a GPU.
    _core.read_extension_device_as_host()
