"""The adapter to Triton, which turns a Python kernel into TTIR. It needs no GPU for that.

Every private name of that package that anytile uses is in this file.
"""

import contextlib
import functools
import math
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
from anytile._addresses import addressed_tensors
from anytile._core import Annotation, Dispatcher, Error, has_gpu, launch, named_backend
from anytile._triton_driver import DriverWithoutGpu

_CAPABILITY = 90
_TARGET = GPUTarget("cuda", _CAPABILITY, 32)
_TUNED_CONFIGURATIONS = 3
_SCHEDULING_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_FLOAT_FORMATS = {"fp16": "e", "bf16": "f", "fp32": "f", "fp64": "d"}
# The dispatcher reads these as Triton would.
_PLAIN_NUMBERS = {("i32", int), ("i64", int), ("fp32", float), ("u1", bool), ("constexpr", int)}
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
        driver.set_active(DriverWithoutGpu(_TARGET))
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
        by_name = {
            kernel.arg_names[path[0]]: value for path, value in self._constants.items() if len(path) == 1
        }
        self.name = kernel.repr(SimpleNamespace(constants=by_name, signature=self.signature)).rpartition(".")[
            2
        ]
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
        self._converted = [
            (parameter.num, self.signature[parameter.name])
            for parameter in kernel.params
            if not parameter.is_constexpr
            and not _is_plain(self.signature[parameter.name], values[parameter.name])
        ]

    def bind(self, values: dict[str, Any]) -> "Bound":
        words = [self, *values.values(), ()]
        for place, kind in self._converted:
            words[1 + place] = tuple(
                word for _, *leaf in _leaves_under((), kind, words[1 + place]) for word in _words_of(*leaf)
            )
        return Bound(words)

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
        def run(*args: Any, stream: object = None) -> None:
            specialisation, values = _specialise(self._kernel, _for_triton(args), self._given_options)
            launch(stream, grid, self._kernel, specialisation.bind(values))

        return run

    def _init_handles(self) -> None:
        """Programs call this before they read `n_regs`."""


class Bound(tuple[Any, ...]):
    """What the dispatcher takes: the `Specialisation`, each argument's words, and the arrays they lead to."""

    __slots__ = ()


def _specialise(
    kernel: Any, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Specialisation, dict[str, Any]]:
    """Binds the arguments by name, as Triton does. A cached launch spends most of its time here."""
    if "_anytile_binder" not in kernel.__dict__:
        _require_not_gluon(kernel)
        kernel._anytile_specialisations = {}
        kernel._anytile_binder = jit.create_function_from_signature(
            kernel.signature, kernel.params, _backend()
        )
    values, facts, options = kernel._anytile_binder(*args, **keywords)
    known, debugs = kernel._anytile_specialisations, triton.knobs.runtime.debug
    quick_key = (kernel.hash, kernel.debug, debugs, *map(type, values.values()), *facts, *options.items())
    try:
        specialisation = known[quick_key]
    except (KeyError, TypeError):
        options["debug"] = options.get("debug", kernel.debug) or debugs
        paddings = [
            value.padding for value in _flattened(tuple(values.values())) if hasattr(value, "block_shape")
        ]
        # Triton's own memo of keys would take the constants 1, 1.0 and True for the same.
        key = (
            kernel.cache_key,
            jit.compute_cache_key({}, facts, options),
            *map(type, values.values()),
            *paddings,
        )
        if key not in known:
            known[key] = Specialisation(kernel, values, facts, options)
        specialisation = known[key]
        if not paddings and all(
            map(_is_told_apart_by_equality, [*(fact for _, fact in facts), *options.values()])
        ):
            known[(kernel.hash, *quick_key[1:])] = specialisation
    for (name, _), (value, scope) in kernel.used_global_vals.items():
        if scope.get(name, known) != value:
            raise RuntimeError(f"Global variable {name} has changed since we compiled this kernel")
    return specialisation, values


def _is_told_apart_by_equality(constant: object) -> bool:
    """Among those of its type. A float's zero has two signs, and a tuple hides its members' types."""
    if type(constant) is float:
        return constant != 0 and not math.isnan(constant)
    return constant is None or isinstance(constant, int | str | triton.language.dtype)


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

    for parameter in kernel.params:
        if not parameter.is_constexpr:
            yield from _leaves_under((parameter.num,), signature[parameter.name], values[parameter.name])


def _leaves_under(path: tuple[int, ...], kind: Any, value: Any) -> Iterator[tuple[tuple[int, ...], str, Any]]:
    if isinstance(kind, tuple):
        for place, member in enumerate(kind):
            yield from _leaves_under((*path, place), member, value[place])
    elif kind != "constexpr" or (type(value) is int and value == 1):
        yield path, kind, value


def _is_plain(kind: Any, value: Any) -> bool:
    """Whether the argument is its own one word."""
    if isinstance(kind, str) and kind.startswith("*"):
        return not isinstance(value, _Pointer | jit.TensorWrapper)
    return (kind, type(value)) in _PLAIN_NUMBERS and (kind != "constexpr" or value == 1)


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
    """Its parameters are those of a `Bound`."""
    if not isinstance(kernel, jit.JITFunction):
        raise Error(
            f"the kernel is a {type(kernel).__name__}; pass the @triton.jit function, which is in its `fn`"
        )
    _require_not_gluon(kernel)
    parameters = [Annotation() for _ in range(2 + len(kernel.params))]
    parameters[0].is_constant = True
    for parameter, name in zip(parameters[1:], [*kernel.arg_names, "(found by its address)"], strict=True):
        parameter.name, parameter.is_pointer, parameter.is_64_bit = name, True, True
    for parameter in kernel.params:
        parameters[1 + parameter.num].is_left_out = parameter.is_constexpr
    return Dispatcher(kernel.__name__, kernel, parameters)


def _require_not_gluon(kernel: Any) -> None:
    if kernel.is_gluon():
        code = kernel.fn.__code__
        raise Error(
            f'{code.co_filename}:{code.co_firstlineno}: anytile does not run Gluon; use backend="triton"'
        )


def bind(kernel: Any, args: Sequence[Any]) -> Bound:
    try:
        specialisation, values = _specialise(kernel, _for_triton(tuple(args)), {})
    except TypeError as error:
        cause = str(error).removeprefix("dynamic_func() ")
        raise Error(f"kernel '{kernel.__name__}' takes ({', '.join(kernel.arg_names)}): {cause}") from error
    except KeyError as error:
        raise Error(
            f"kernel '{kernel.__name__}' is given elements of type {error}, which Triton lacks"
        ) from error
    return specialisation.bind(values)


def with_addressed_arrays(bound: Bound) -> Bound:
    """For `check`, which must know every array that the kernel may reach."""
    if "tt.int_to_ptr" not in bound[0].asm["ttir"]:
        return bound
    return Bound((*bound[:-1], addressed_tensors(list(_flattened(bound[1:])))))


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
        if _stays_with_triton():
            return configurations
        # anytile chooses warps and stages itself, so those that differ only in them are the same kernel.
        unused = [name for name in _SCHEDULING_OPTIONS if name not in tuner.arg_names]
        distinct: dict[str, Any] = {}
        for each in configurations:
            given = {name: value for name, value in each.all_kwargs().items() if name not in unused}
            distinct.setdefault(repr((given, each.pre_hook)), each)
        configurations = list(distinct.values())
        if named_backend() in ("cuda", "hip"):
            return configurations
        return configurations[:: -(-len(configurations) // _TUNED_CONFIGURATIONS)]

    Autotuner.prune_configs = prune_to_budget
    jit.JITFunction.run = _run
    if not _has_any_gpu():
        driver.set_active(DriverWithoutGpu(_TARGET))


def _stays_with_triton() -> bool:
    return named_backend() in ("", "nvidia", "triton") and _has_any_gpu()


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    if _stays_with_triton():
        return _run_with_triton(kernel, *args, grid=grid, warmup=warmup, **keywords)
    for hook in kernel.pre_run_hooks:
        hook(*args, **keywords)
    try:
        specialisation, values = _specialise(kernel, args, keywords)
    except TypeError:  # As for an array that is not PyTorch's.
        keywords = {name: _for_triton(value) for name, value in keywords.items()}
        specialisation, values = _specialise(kernel, _for_triton(args), keywords)
    if warmup:
        _ = specialisation.asm
    else:
        launch(None, tuple(grid(values) if callable(grid) else grid), kernel, specialisation.bind(values))
    return specialisation
