"""The adapter to NVIDIA's cuda-tile package, which turns a Python kernel into Tile IR bytecode.

Every private name of that package that anytile uses is in this file.
"""

import io
from typing import Any

import cuda.tile as ct
from cuda.tile import compilation

from anytile._core import Annotation, Dispatcher, Error

# The newest that every supported cuda-tile writes.
_BYTECODE_VERSION = "13.4"

Description = tuple[str, Any]
"""One argument, from Arguments::describe: its kind, and what is known about it."""


def make_dispatcher(kernel: Any) -> Dispatcher:
    if not isinstance(kernel, ct.kernel):
        raise Error(f"the kernel is a {type(kernel).__name__}; pass a function decorated with @ct.kernel")
    function = kernel._annotated_function
    parameters = zip(function.pysig.parameters, function.parameter_annotations, strict=True)
    return Dispatcher(function.pyfunc.__name__, [_annotation(name, node) for name, node in parameters])


def export_bytecode(kernel: Any, arguments: list[Description]) -> bytes:
    """The front end's own errors pass through."""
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
    return file.getvalue()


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
    if node.array is not None:
        annotation.is_64_bit = node.array.index_dtype == ct.int64
        annotation.static_extents = node.array.static_shape_dims
        annotation.static_strides = node.array.static_stride_dims
    return annotation


def _constraint(argument: Description) -> Any:
    kind, details = argument
    if kind == "scalar":
        return compilation.ScalarConstraint(getattr(ct, details))
    if kind == "tuple":
        return compilation.TupleConstraint([_constraint(member) for member in details])
    if kind == "array":
        dtypes = {key: getattr(ct, details[key]) for key in ("dtype", "index_dtype")}
        # The front end insists on this bound. The runtime removes it again where it is false.
        return compilation.ArrayConstraint(**details | dtypes, stride_lower_bound_incl=0)
    try:
        return compilation.ConstantConstraint(details)
    except TypeError as error:
        raise Error(f"{details!r} cannot be a constant argument; pass an int, a float or a bool") from error
