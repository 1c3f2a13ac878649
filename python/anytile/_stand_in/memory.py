"""The stand-in's memory: each device storage points into a CPU storage that it keeps alive."""

import threading
import weakref
from typing import Any

import torch

from anytile._stand_in import internals
from anytile._stand_in.patching import refusal, refuse

UNSUPPORTED_TENSORS = 'a sparse or quantised tensor on "cuda"'

_IN_OLD_PYTORCH = f"in PyTorch {torch.__version__}"
_BLOCK_BYTES = 512  # CUDA's allocator counts in these.
_CPU = torch.device("cpu")
_SET_STORAGE = torch.ops.aten.set_.source_Storage_storage_offset
_empty = torch.empty


class _Allocation:
    def __init__(self, host: Any) -> None:
        self.host = host
        usage.count(self)


class Usage:
    """Bytes in use on the device. It needs no finaliser written in Python, which would swallow Ctrl-C."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._sizes: dict[weakref.ref[_Allocation], int] = {}
        self._freed: list[weakref.ref[_Allocation]] = []
        self._current = self.peak = 0

    @property
    def current(self) -> int:
        with self._lock:
            while self._freed:
                self._current -= self._sizes.pop(self._freed.pop(), 0)
            return self._current

    def count(self, allocation: _Allocation) -> None:
        """When it is new, or has changed size."""
        size = -(-allocation.host.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES
        key = weakref.ref(allocation, self._freed.append)
        with self._lock:
            self._current = self.current + size - self._sizes.get(key, 0)
            self._sizes[key] = size
            self.peak = max(self.peak, self._current)

    def reset_peak(self) -> None:
        self.peak = self.current


usage = Usage()


def is_device(device: Any) -> bool:
    return bool(device.type == "cuda")


def device_storage(host: Any) -> Any:
    storage = internals.storage_at(host.data_ptr(), host.nbytes(), torch.device("cuda", 0))
    storage.anytile_allocation = _Allocation(host)
    return storage


def host_storage(storage: Any) -> Any:
    if allocation := getattr(storage, "anytile_allocation", None):
        return allocation.host
    # A slice of a storage, or one that came through DLPack.
    return internals.storage_at(storage.data_ptr(), storage.nbytes(), _CPU)


def _has_moved(storage: Any) -> bool:
    """Resizing the CPU storage moves it."""
    host = host_storage(storage)
    return (host.data_ptr(), host.nbytes()) != (storage.data_ptr(), storage.nbytes())


def _follow(storage: Any) -> None:
    host = host_storage(storage)
    internals.repoint(storage, host.data_ptr(), host.nbytes())
    usage.count(storage.anytile_allocation)


def follow_host(tensor: Any, storage: Any, host: Any) -> Any:
    """Makes `tensor` the view of `storage` that `host` is of its CPU storage, which may have grown."""
    if not _has_moved(storage):
        return _set_view(tensor, storage, host)
    if internals.CAN_REPOINT:
        _follow(storage)
        return _set_view(tensor, storage, host)
    _set_view(tensor, device_storage(host.untyped_storage()), host)
    del storage.anytile_allocation
    internals.forbid_access(storage, refusal(f"using a view of a tensor that has grown, {_IN_OLD_PYTORCH},"))
    return tensor


def _set_view(tensor: Any, storage: Any, like: Any) -> Any:
    """Makes `tensor` a view of `storage`, with the offset, shape and strides of `like`."""
    internals.call_cpu_kernel(_SET_STORAGE, tensor, storage, like.storage_offset(), like.shape, like.stride())
    internals.copy_lazy_signs(like, tensor)
    return tensor


def _view(empty: Any, storage: Any, like: Any) -> Any:
    if not like.is_nested:
        return _set_view(empty, storage, like)
    internals.call_cpu_kernel(_SET_STORAGE, empty, storage, 0, [storage.nbytes() // like.itemsize], [1])
    return internals.nested_view(empty, internals.nested_geometry(like))


class Aliases:
    """CPU tensors that share the memory of device tensors, for the length of one call."""

    def __init__(self) -> None:
        self._hosts: dict[int, Any] = {}  # By the id of the device tensor.
        self._originals: dict[int, Any] = {}  # Device tensors and storages, by the id of their alias.

    def on_host(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._host_tensor(value) if is_device(value.device) else value
        if isinstance(value, list | tuple):
            return [self.on_host(each) for each in value]
        if isinstance(value, torch.device) and is_device(value):
            internals.require_first_gpu(value)
            return _CPU
        return value

    def on_device(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self.on_device, value))
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._originals:
            return self._originals[id(value)]
        if value.layout != torch.strided or value.is_quantized:
            refuse(UNSUPPORTED_TENSORS)
        return _view(internals.empty_device_tensor(value.dtype), self._device_storage(value), value)

    def write_back(self, value: Any) -> None:
        """A kernel may have resized what it wrote."""
        if isinstance(value, list | tuple):
            for each in value:
                self.write_back(each)
        elif (host := self._hosts.get(id(value))) is not None and not host.is_nested:
            storage = self._device_storage(host)
            if (
                storage is not value.untyped_storage()
                or _has_moved(storage)
                or _geometry(host) != _geometry(value)
            ):
                follow_host(value, storage, host)

    def _host_tensor(self, tensor: Any) -> Any:
        if id(tensor) not in self._hosts:
            storage = tensor.untyped_storage()
            host = _view(_empty(0, dtype=tensor.dtype, device=_CPU), host_storage(storage), tensor)
            self._hosts[id(tensor)] = host
            self._originals[id(host)] = tensor
            self._originals[id(host.untyped_storage())] = storage
        return self._hosts[id(tensor)]

    def _device_storage(self, host: Any) -> Any:
        storage = host.untyped_storage()
        if id(storage) not in self._originals:
            self._originals[id(storage)] = device_storage(storage)
        return self._originals[id(storage)]


def _geometry(tensor: Any) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def install() -> None:
    """A backend written in Python has no allocator, which these methods of a storage would ask for."""
    kind = torch.UntypedStorage
    new, resize, resizable, new_like = kind.__new__, kind.resize_, kind.resizable, kind.new

    def new_storage(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is None or not is_device(device := torch.device(kwargs["device"])):
            return new(cls, *args, **kwargs)
        internals.require_first_gpu(device)
        return device_storage(new(cls, *args, **kwargs | {"device": _CPU}))

    def resize_storage(self: Any, size: int) -> Any:
        if not is_device(self.device):
            return resize(self, size)
        if size == self.nbytes():
            return self
        if not internals.CAN_REPOINT:
            refuse(f"resizing a storage, {_IN_OLD_PYTORCH},")
        resize(host_storage(self), size)
        _follow(self)
        return self

    kind.__new__, kind.resize_ = staticmethod(new_storage), resize_storage
    kind.resizable = lambda self: resizable(host_storage(self) if is_device(self.device) else self)
    kind.new = lambda self: kind(device=self.device) if is_device(self.device) else new_like(self)
