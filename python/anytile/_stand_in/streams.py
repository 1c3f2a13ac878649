"""Streams and events. Work on the CPU is finished when its call returns, so nothing ever waits."""

import itertools
import threading
import time
from typing import Any

import torch

from anytile._stand_in.internals import DEVICE_TYPE, require_first_gpu
from anytile._stand_in.patching import intercept_constructor, refusing, replace_in, returning

_ids = itertools.count(1)
_of_thread = threading.local()


class Stream(torch.Stream):  # type: ignore[misc]
    cuda_stream = 0

    def __new__(cls, device: Any = None, priority: int = 0, *, stream_id: int | None = None) -> "Stream":
        require_first_gpu(device)
        number = next(_ids) if stream_id is None else stream_id
        stream: Stream = super().__new__(cls, stream_id=number, device_index=0, device_type=DEVICE_TYPE)
        stream.priority = priority
        return stream

    synchronize = wait_event = wait_stream = returning(None)
    query = returning(True)
    is_capturing = returning(False)
    priority_range = staticmethod(returning((0, -3)))

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> "Stream":
        vars(_of_thread).setdefault("outer", []).append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(_of_thread.outer.pop())


class Event(torch.Event):  # type: ignore[misc]
    def __new__(cls, *_: object, **__: object) -> "Event":
        return super().__new__(cls)  # type: ignore[no-any-return]

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        self._is_timed = enable_timing
        self._seconds: float | None = None

    cuda_event = 0
    ipc_handle = from_ipc_handle = refusing("sharing an event with another process")
    synchronize = wait = returning(None)
    query = returning(True)

    @property
    def device(self) -> Any:
        return None if self._seconds is None else torch.device("cuda", 0)

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._seconds - self._seconds) * 1e3


def default_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=0)


def current_stream(device: Any = None) -> Stream:
    require_first_gpu(device)
    if not hasattr(_of_thread, "current"):
        _of_thread.current = default_stream()
    return _of_thread.current  # type: ignore[no-any-return]


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        _of_thread.current = stream


def install() -> None:
    functions = {"current_stream": current_stream, "set_stream": set_stream, "synchronize": require_first_gpu}
    intercept_constructor("Stream", Stream)
    intercept_constructor("Event", lambda device=None, **options: Event(**options))
    torch.Tensor.record_stream = lambda self, s: None
    replace_in(torch.accelerator, functions)
    replace_in(torch.cuda, {**functions, "default_stream": default_stream, "Stream": Stream, "Event": Event})
