from collections.abc import Sequence

__version__: str

class Error(Exception): ...
class CheckError(Error): ...

class Annotation:
    name: str
    is_constant: bool
    is_64_bit: bool
    static_extents: Sequence[int]
    static_strides: Sequence[int]
    members: Sequence[Annotation] | None
    repeats: bool

class Dispatcher:
    def __init__(self, name: str, parameters: Sequence[Annotation], /) -> None: ...

def launch(
    stream: object, grid: Sequence[int], kernel: object, args: Sequence[object], *, backend: str | None = None
) -> None: ...
def synchronize() -> None: ...
def find_devices() -> list[tuple[str, bool, str]]: ...
def run_command_line(words: Sequence[bytes], /) -> int: ...
