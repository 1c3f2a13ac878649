"""The adapter to NVIDIA's cuda-tile package, which turns a Python kernel into Tile IR bytecode.

Every private name of that package that anytile uses is in this file.
"""

import io
import linecache
import sys
import time
from types import SimpleNamespace
from typing import Any

import cuda.tile as ct
from cuda.tile import _cext, _compile, compilation
from cuda.tile.tune import _tune

from anytile import _profile
from anytile._core import (
    Annotation,
    Dispatcher,
    Error,
    count_checked_launches,
    has_gpu,
    launch,
    remember_source,
    time_launch,
)

_BYTECODE_VERSION = "13.5" if any(v.as_string() == "13.5" for v in _compile._SUPPORTED_VERSIONS) else "13.4"
_SECONDS_IN_A_ROUND = 0.005

Description = tuple[str, Any]
"""One argument, from Arguments::describe: its kind, and what is known about it."""


def function_of(kernel: Any) -> Any:
    if not isinstance(kernel, ct.kernel):
        raise Error(
            f"the kernel is a {type(kernel).__name__}; pass a function decorated with @ct.kernel "
            "or @triton.jit"
        )
    return kernel._annotated_function.pyfunc


def make_dispatcher(kernel: Any) -> Dispatcher:
    name = function_of(kernel).__name__
    function = kernel._annotated_function
    parameters = zip(function.pysig.parameters, function.parameter_annotations, strict=True)
    return Dispatcher(name, kernel, [_annotation(*parameter) for parameter in parameters])


def export_bytecode(kernel: Any, arguments: list[Description]) -> bytes:
    """The front end's own errors pass through."""
    start = time.perf_counter()
    conventions = compilation.CallingConvention
    convention = getattr(conventions, "cutile_python_v3", conventions.cutile_python_v2)()
    signature = compilation.KernelSignature(
        [_constraint(argument) for argument in arguments], convention, kernel._pyfunc.__name__
    )
    file = io.BytesIO()
    compilation.export_kernel(
        kernel,
        [signature],
        file,
        gpu_code=None,
        output_format="tileir_bytecode",
        bytecode_version=_BYTECODE_VERSION,
    )
    _remember_sources_without_files()
    named = dict(zip(kernel._annotated_function.pysig.parameters, arguments, strict=True))
    _profile.note_export(kernel, kernel._pyfunc.__code__, named, time.perf_counter() - start)
    return file.getvalue()


def _remember_sources_without_files() -> None:
    """Keeps sources that have no file, such as a notebook's cells, so that findings can quote them."""
    for name, entry in list(linecache.cache.items()):
        if len(entry) == 4 and entry[1] is None:  # It has no time of modification.
            remember_source(name, "".join(entry[2]))


def launch_without_anytile(stream: Any, grid: Any, kernel: Any, args: Any) -> None:
    _cext.launch(0 if stream is None else stream, tuple(grid), kernel, tuple(args))


def route_through_anytile(capability: tuple[int, int] | None) -> None:
    """`capability` is the compute capability to report, if not the GPU's own."""
    _tune._benchmark = _time_launch
    _tune._WARM_UP_REPEATS, _tune._MAX_REPEATS = 1, _tune._MIN_REPEATS  # Each sample is a round of launches.
    _tune.benchmark_with_timeout = lambda *given: (_time_launch(*given[:4], *given[5:]), None)
    for module in list(sys.modules.values()):  # `from cuda.tile import launch` may have run already
        if module is not _cext and getattr(module, "__dict__", {}).get("launch") is _cext.launch:
            vars(module)["launch"] = _launch
    if capability:
        _cext.get_compute_capability = _compile.get_compute_capability = lambda *_: capability
    if not has_gpu():  # NVIDIA's function loads the driver.
        compilation._signature.get_parameter_constraints_from_pyargs = _constraints_of
    try:
        _compile._find_compiler_bin()
    except FileNotFoundError:  # Programs ask for tileiras to learn which operations they may use.
        version = _compile.parse_bytecode_version(_BYTECODE_VERSION)
        _compile._get_max_supported_bytecode_version = lambda *_, **__: version
        # Older programs ask this too, before they use 4-bit floats.
        _cext.dev_features_enabled = lambda: True
        _compile._find_compiler_bin = lambda: SimpleNamespace(path="anytile", run=_refuse_to_run_tileiras)


def _constraints_of(kernel: Any, args: tuple[Any, ...], _convention: object) -> list[Any]:
    return [_constraint(argument) for argument in make_dispatcher(kernel).describe(kernel, args)]


def _refuse_to_run_tileiras(*_: object, **__: object) -> None:
    raise Error("NVIDIA's compiler was asked for, but is not installed; pip install nvidia-cuda-tileiras")


def _launch(
    stream: Any, grid: Any, kernel: Any, args: Any, /, *, programmatic_dependent_launch: bool = False
) -> None:
    """Waiting for the previous kernel to finish satisfies a dependent launch too."""
    launch(stream, (1,) if grid == () else grid, kernel, args)


def _time_launch(stream: Any, grid: Any, kernel: Any, args: Any, flush_l2: bool = True) -> float:
    """In microseconds. A tuner asks several times, but a checked launch is slow and needs only one."""
    checked_times = vars(kernel).setdefault("_anytile_checked_times", {})
    key = (tuple(grid), tuple(_summary(argument) for argument in args))
    if key in checked_times:
        return float(checked_times[key])
    checked = count_checked_launches()
    microseconds = 1e6 * time_launch(stream, grid or (1,), kernel, args, _SECONDS_IN_A_ROUND, bool(flush_l2))
    if count_checked_launches() > checked:
        checked_times[key] = microseconds
    return microseconds


def _summary(argument: Any) -> object:
    """What the time of a launch depends on."""
    if isinstance(argument, list | tuple):
        return tuple(_summary(member) for member in argument)
    is_array = hasattr(argument, "__dlpack__") or hasattr(argument, "__cuda_array_interface__")
    return tuple(getattr(argument, "shape", ())) if is_array else argument


def _annotation(name: str, node: Any) -> Annotation:
    annotation = Annotation()
    annotation.name = name
    if node.KIND != "leaf":
        annotation.repeats = node.KIND == "homogeneous_tuple"
        members = [node.each] if annotation.repeats else node.items
        annotation.members = [_annotation(name, member) for member in members]
        return annotation
    annotation.is_constant = node.constant
    if node.scalar is not None:
        annotation.is_64_bit = node.scalar.dtype == ct.int64
    array = node.array if node.list is None else node.list.element
    if array is not None:
        annotation.is_64_bit = array.index_dtype == ct.int64
        annotation.static_extents = array.static_shape_dims
        annotation.static_strides = array.static_stride_dims
    return annotation


def _constraint(argument: Description) -> Any:
    kind, details = argument
    if kind == "scalar":
        return compilation.ScalarConstraint(getattr(ct, details))
    if kind == "tuple":
        return compilation.TupleConstraint([_constraint(member) for member in details])
    if kind in ("array", "list"):
        dtypes = {key: getattr(ct, details[key]) for key in ("dtype", "index_dtype")}
        # The front end insists on this bound. The runtime removes it again where it is false.
        array = compilation.ArrayConstraint(**details | dtypes, stride_lower_bound_incl=0)
        if kind == "array":
            return array
        return compilation.ListConstraint(
            array, alias_groups=[], elements_may_alias=details["may_alias_internally"]
        )
    try:
        return compilation.ConstantConstraint(details)
    except TypeError as error:
        raise Error(f"{details!r} cannot be a constant argument; pass an int, a float or a bool") from error
