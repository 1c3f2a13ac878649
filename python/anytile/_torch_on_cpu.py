"""Stand-ins for PyTorch's CUDA device, for machines with no GPU."""

import contextlib
import os
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.attention


class Stream:
    """Work on the CPU is finished when its call returns, so there is never anything to wait for."""

    cuda_stream = 0
    device = torch.device("cpu")

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __enter__(self) -> "Stream":
        return self

    def _do_nothing(self, *_: object) -> None:
        pass

    synchronize = wait_event = wait_stream = __exit__ = _do_nothing

    def query(self) -> bool:
        return True

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record()
        return event


class Event(Stream):
    _seconds = 0.0
    wait = Stream._do_nothing

    def record(self, _stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return (end._seconds - self._seconds) * 1e3


def _names_gpu(value: object) -> bool:
    if isinstance(value, str):
        return value == "cuda" or value.startswith("cuda:")
    return isinstance(value, torch.device) and value.type == "cuda"


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) else value


class _CudaIsCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if getattr(function, "__self__", None) is torch._C.TensorBase.is_cuda:
            return True
        if function is torch.nn.functional.layer_norm and args[0].itemsize < 4:
            # On a GPU its gradients are summed in f32, but on a CPU in the tensor's own type.
            wide = [_widened(arg) for arg in args]
            return function(*wide, **{name: _widened(value) for name, value in kwargs.items()}).to(
                args[0].dtype
            )
        # Moving between devices makes a copy, and programs rely on that.
        if function in (torch.Tensor.cuda, torch.Tensor.cpu, torch.Tensor.pin_memory):
            return args[0].clone()
        if function is torch.Tensor.to and any(map(_names_gpu, [*args, *kwargs.values()])):
            args = tuple("cpu" if _names_gpu(arg) else arg for arg in args)
            kwargs["copy"] = True
        if _names_gpu(kwargs.get("device")) or isinstance(kwargs.get("device"), int):
            kwargs["device"] = "cpu"
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)


def _always(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def map_cuda_to_cpu() -> None:
    """Tensors are mapped on the calling thread only, because PyTorch keeps its modes by thread."""
    stream = Stream()
    properties = SimpleNamespace(
        name="CPU",
        major=10,
        minor=0,
        multi_processor_count=len(os.sched_getaffinity(0)),
        total_memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "current_stream": stream,
        "default_stream": stream,
        "stream": contextlib.nullcontext(),
        "device": contextlib.nullcontext(),
        **dict.fromkeys(["init", "synchronize", "set_device", "set_stream", "empty_cache"]),
    }
    vars(torch.cuda).update(
        {name: _always(value) for name, value in answers.items()}, Stream=Stream, Event=Event
    )
    torch.nn.attention.sdpa_kernel = _always(contextlib.nullcontext())  # It would choose among GPU kernels.
    _CudaIsCpu().__enter__()


def claim_capability(capability: tuple[int, int]) -> None:
    torch.cuda.get_device_capability = _always(capability)
