from collections.abc import Callable, Sequence
from os import PathLike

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

class Choices:
    def __init__(self, *, warps: int = 0, stages: int = 0, cluster: int = 0) -> None: ...

class CheckOptions:
    def __init__(
        self, blocks: Sequence[str], nan: bool, unwritten: bool, show: Sequence[str], ignore: Sequence[str]
    ) -> None: ...

class Finding:
    kind: str
    file: str
    line: int
    block: tuple[int, int, int]
    element: tuple[int, ...]
    argument: str
    count: int

class Report:
    findings: list[Finding]
    suppressed: int
    blocks: int
    checked_blocks: int
    compared: int
    unchecked: list[str]
    shown: str
    def __bool__(self) -> bool: ...

class StoredKernel:
    def prepare(self, args: Sequence[object], *, backend: str | None = None) -> str: ...

class Bundle:
    @staticmethod
    def load(file: str | PathLike[str]) -> Bundle: ...
    def compile(self, targets: Sequence[str]) -> Bundle: ...
    def __add__(self, other: Bundle, /) -> Bundle: ...
    def save(self, file: str | PathLike[str]) -> None: ...
    def bytecode(self) -> bytes: ...
    def names(self) -> list[str]: ...
    def kernel(self, name: str = "") -> StoredKernel: ...

def specialise(kernel: object, args: Sequence[object]) -> Bundle: ...
def launch(
    stream: object,
    grid: Sequence[int],
    kernel: object,
    args: Sequence[object],
    *,
    backend: str | None = None,
    warps: int = 0,
    stages: int = 0,
    cluster: int = 0,
) -> None: ...
def tune(
    stream: object,
    kernel: object,
    launches: Sequence[tuple[object, object]],
    backend: str | None,
    choices: Sequence[Choices],
    show: Callable[[str], None],
) -> list[tuple[int, tuple[int, int, int], float, bool, str]]: ...
def check_launches(
    launches: Callable[[], None], options: CheckOptions, nvidia: Callable[[], None] | None
) -> Report: ...
def save_launch(launch: Callable[[], None], file: str | PathLike[str]) -> None: ...
def replay(file: str | PathLike[str], options: CheckOptions, backend: str) -> Report: ...
def asks_to_compare(text: str, /) -> bool: ...
def count_checked_launches() -> int: ...
def remember_source(file: str, text: str, /) -> None: ...
def has_gpu() -> bool: ...
def synchronize() -> None: ...
def find_devices() -> list[tuple[str, bool, str]]: ...
def run_command_line(words: Sequence[bytes], /) -> int: ...
