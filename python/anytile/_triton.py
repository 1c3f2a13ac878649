"""The adapter to Triton, which turns a Python kernel into TTIR. It needs no GPU for that.

Every private name of that package that anytile uses is in this file.
"""

import contextlib
import functools
import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import driver, jit
from triton.runtime.autotuner import Autotuner

from anytile import _profile
from anytile._core import Annotation, Dispatcher, Error, has_gpu, launch

_CAPABILITY = 90
_TARGET = GPUTarget("cuda", _CAPABILITY, 32)
_TUNED_CONFIGURATIONS = 3
_FLOAT_FORMATS = {"fp16": "e", "bf16": "f", "fp32": "f", "fp64": "d"}
_run_with_triton = jit.JITFunction.run


@functools.cache
def _backend() -> Any:
    return make_backend(_TARGET)


@functools.cache
def _has_any_gpu() -> bool:
    """Triton also runs on AMD's, whose driver has this file."""
    return has_gpu() or os.path.exists("/dev/kfd")


@contextlib.contextmanager
def _some_driver() -> Iterator[None]:
    """A kernel may ask the driver for its target while it is compiled."""
    lacks_one = driver._active is None and not _has_any_gpu()
    if lacks_one:
        driver.set_active(_DriverWithoutGpu())
    try:
        yield
    finally:
        if lacks_one:
            driver.set_active(None)


class Specialisation:
    """A kernel with its types, constants and options. Programs take it for Triton's compiled kernel."""

    n_regs, n_spills = 32, 0

    def __init__(
        self, kernel: Any, values: dict[str, Any], facts: list[Any], options: dict[str, Any]
    ) -> None:
        self._kernel, self._facts, self._given_options = kernel, facts, options
        self.options, self.signature, self._constants, self._attributes = kernel._pack_args(
            _backend(), dict(options), values, facts, options
        )
        self.name = kernel.repr(
            SimpleNamespace(constants=self._constants, signature=self.signature, attrs=self._attributes)
        )
        self.metadata = SimpleNamespace(**vars(self.options), name=self.name, shared=1)
        self.ones: list[int] = []
        """The places among the launch's words of the integers that Triton drops, for being 1."""
        self.unit_strides: list[int] = []
        """Those of each tensor descriptor's last stride."""
        words: list[Any] = []
        for path, kind, value in _leaves(kernel, self.signature, values):
            if kind == "constexpr":
                self.ones.append(len(words))
            elif getattr(value, "padding", None) == "nan":
                self._attributes[path] = [("anytile.pads_with_nan", 1)]
            words += _words_of(kind, value)
            if kind.startswith("tensordesc"):
                self.unit_strides.append(len(words) - 1)

    @functools.cached_property
    def asm(self) -> dict[str, str]:
        backend, context = _backend(), ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        source = ASTSource(self._kernel, self.signature, self._constants, self._attributes)
        generators = backend.get_codegen_implementation(self.options)
        with _some_driver():
            module = source.make_ir(_TARGET, self.options, generators, backend.get_module_map(), context)
        return {"ttir": backend.make_ttir(module, {}, self.options, _CAPABILITY).str()}

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        return lambda *args, stream=None: launch(
            stream, grid, self._kernel, _Call(self._kernel, _for_triton(args), self._given_options)
        )

    def _init_handles(self) -> None:
        """Programs call this before they read `n_regs`."""


class _Call(tuple[Any, ...]):
    """A launch's arguments, as Triton binds and specialises them."""

    values: dict[str, Any]
    specialisation: Specialisation

    def __new__(cls, kernel: Any, args: Sequence[Any], keywords: dict[str, Any]) -> "_Call":
        if "_anytile_binder" not in vars(kernel):
            kernel._anytile_specialisations = {}
            kernel._anytile_binder = jit.create_function_from_signature(
                kernel.signature, kernel.params, _backend()
            )
        values, facts, options = kernel._anytile_binder(*args, **keywords)
        options["debug"] = options.get("debug", kernel.debug) or triton.knobs.runtime.debug
        call = super().__new__(cls, values.values())
        call.values = values
        paddings = [value.padding for value in _flattened(call) if hasattr(value, "block_shape")]
        # Triton's own memo of keys would take the constants 1, 1.0 and True for the same.
        key = (kernel.cache_key, jit.compute_cache_key({}, facts, options), *paddings)
        if key not in kernel._anytile_specialisations:
            kernel._anytile_specialisations[key] = Specialisation(kernel, values, facts, options)
        call.specialisation = kernel._anytile_specialisations[key]
        for (name, _), (value, scope) in kernel.used_global_vals.items():
            if scope.get(name, call) != value:
                raise RuntimeError(f"Global variable {name} has changed since we compiled this kernel")
        return call


class _Pointer:
    """Shows Triton an array that is not PyTorch's."""

    def __init__(self, array: Any) -> None:
        self.base, self.dtype = array, str(array.dtype)

    def data_ptr(self) -> int:
        return int(_interface_of(self.base)["data"][0])


def _interface_of(value: Any) -> Any:
    return getattr(value, "__cuda_array_interface__", None) or getattr(value, "__array_interface__", None)


def _for_triton(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_for_triton, value))
    if hasattr(value, "data_ptr") or not _interface_of(value):
        return value
    return _Pointer(value) if hasattr(value, "__dlpack__") else value.item()


def _flattened(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        yield from _flattened(value) if isinstance(value, tuple) else [value]


def _leaves(
    kernel: Any, signature: dict[str, Any], values: dict[str, Any]
) -> Iterator[tuple[tuple[int, ...], str, Any]]:
    """The path, type and value of each argument that a launch passes, or would if it were not 1."""

    def under(path: tuple[int, ...], kind: Any, value: Any) -> Iterator[tuple[tuple[int, ...], str, Any]]:
        if isinstance(kind, tuple):
            for place, member in enumerate(kind):
                yield from under((*path, place), member, value[place])
        elif kind != "constexpr" or (type(value) is int and value == 1):
            yield path, kind, value

    for parameter in kernel.params:
        if not parameter.is_constexpr:
            yield from under((parameter.num,), signature[parameter.name], values[parameter.name])


def _words_of(kind: str, value: Any) -> list[Any]:
    """Arrays, and the bits of numbers."""
    if kind.startswith("tensordesc"):
        if getattr(value, "round_f32_to_tf32", False):
            raise Error(
                "a tensor descriptor asks for round_f32_to_tf32, which anytile does not do; leave it out"
            )
        return [*_words_of("*", value.base), *value.shape, *value.strides]
    if kind.startswith("*"):
        return [value.base if isinstance(value, _Pointer | jit.TensorWrapper) else value]
    if kind in _FLOAT_FORMATS:
        try:
            bits = struct.pack(_FLOAT_FORMATS[kind], value)
        except OverflowError:
            bits = struct.pack(_FLOAT_FORMATS[kind], value * float("inf"))
        return [int.from_bytes(bits[2:] if kind == "bf16" else bits, "little", signed=True)]
    return [(int(value) + 2**63) % 2**64 - 2**63]


def make_dispatcher(kernel: Any) -> Dispatcher:
    """Its parameters are the `Specialisation`, and then a tuple of words for each of the kernel's."""
    if not isinstance(kernel, jit.JITFunction):
        raise Error(
            f"the kernel is a {type(kernel).__name__}; pass the @triton.jit function, which is in its `fn`"
        )
    _require_not_gluon(kernel)
    parameters = [Annotation() for _ in range(1 + len(kernel.params))]
    parameters[0].is_constant = True
    for parameter, name in zip(parameters[1:], kernel.arg_names, strict=True):
        parameter.name, parameter.is_pointer, parameter.is_64_bit = name, True, True
    return Dispatcher(kernel.__name__, kernel, parameters)


def _require_not_gluon(kernel: Any) -> None:
    if kernel.is_gluon():
        code = kernel.fn.__code__
        raise Error(
            f'{code.co_filename}:{code.co_firstlineno}: anytile does not run Gluon; use backend="triton"'
        )


def bind(kernel: Any, args: Sequence[Any]) -> tuple[Any, ...]:
    """What the dispatcher takes."""
    try:
        call = args if isinstance(args, _Call) else _Call(kernel, _for_triton(tuple(args)), {})
    except TypeError as error:
        cause = str(error).removeprefix("dynamic_func() ")
        raise Error(f"kernel '{kernel.__name__}' takes ({', '.join(kernel.arg_names)}): {cause}") from error
    except KeyError as error:
        raise Error(
            f"kernel '{kernel.__name__}' is given elements of type {error}, which Triton lacks"
        ) from error
    words: list[list[Any]] = [[] for _ in kernel.params]
    for path, kind, value in _leaves(kernel, call.specialisation.signature, call.values):
        words[path[0]] += _words_of(kind, value)
    return (call.specialisation, *map(tuple, words))


def export_ttir(kernel: Any, arguments: list[tuple[str, Any]]) -> tuple[str, list[int], list[int], bool]:
    """The TTIR, the words that are 1, and whether to fuse products with sums."""
    start = time.perf_counter()
    specialisation = arguments[0][1]
    ttir = specialisation.asm["ttir"]
    facts = {
        name: ("constant", fact) for name, fact in zip(kernel.arg_names, specialisation._facts, strict=True)
    }
    _profile.note_export(kernel, kernel.fn.__code__, facts, time.perf_counter() - start)
    return ttir, specialisation.ones, specialisation.unit_strides, specialisation.options.enable_fp_fusion


def launch_without_anytile(stream: Any, grid: Any, kernel: Any, args: Any) -> None:
    if not _has_any_gpu():
        raise Error('the triton backend needs a GPU, and none was found; use backend="cpu"')
    import torch

    handle = getattr(stream, "cuda_stream", stream)
    with torch.cuda.stream(torch.cuda.ExternalStream(int(handle))) if handle else contextlib.nullcontext():
        _run_with_triton(kernel, *args, grid=tuple(grid), warmup=False)


def route_through_anytile() -> None:
    prune = Autotuner.prune_configs

    def prune_to_budget(tuner: Any, *args: Any, **keywords: Any) -> Any:
        configurations = prune(tuner, *args, **keywords)
        if _named_backend() in ("cuda", "hip") or _stays_with_triton():
            return configurations
        return configurations[:: -(-len(configurations) // _TUNED_CONFIGURATIONS)]

    Autotuner.prune_configs = prune_to_budget
    jit.JITFunction.run = _run
    if not _has_any_gpu():
        driver.set_active(_DriverWithoutGpu())


def _named_backend() -> str:
    return os.environ.get("ANYTILE_BACKEND", "")


def _stays_with_triton() -> bool:
    return _named_backend() in ("", "nvidia", "triton") and _has_any_gpu()


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    if _stays_with_triton():
        return _run_with_triton(kernel, *args, grid=grid, warmup=warmup, **keywords)
    _require_not_gluon(kernel)
    for hook in kernel.pre_run_hooks:
        hook(*args, **keywords)
    call = _Call(kernel, _for_triton(args), {name: _for_triton(value) for name, value in keywords.items()})
    if warmup:
        _ = call.specialisation.asm
    else:
        launch(None, tuple(grid(call.values) if callable(grid) else grid), kernel, call)
    return call.specialisation


class _DriverWithoutGpu:
    """Answers what programs, and Triton's tuner, ask of the GPU's driver."""

    _PROPERTIES = (
        ("max_shared_mem", 232448),
        ("max_num_regs", 65536),
        ("multiprocessor_count", 4),
        ("warpSize", 32),
    )
    utils = property(lambda self: self)

    def get_device_properties(self, _device: object) -> dict[str, int]:
        return dict(self._PROPERTIES)

    def get_current_target(self) -> Any:
        return _TARGET

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, _cache: None) -> None:
        pass

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _time_once


def _time_once(call: Callable[[], None], quantiles: Sequence[float], **_: object) -> list[float]:
    """In milliseconds. The first call compiles, which matters little beside a checked launch."""
    for _turn in range(1 if _named_backend() == "check" else 2):
        start = time.perf_counter()
        call()
    return [1e3 * (time.perf_counter() - start)] * len(quantiles)
