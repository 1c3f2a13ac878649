"""Every function of anytile.ops as a PyTorch operator, for the calls that PyTorch must see.

`torch.ops.anytile.NAME` returns its result, and `torch.ops.anytile.NAME_out` writes to its arguments.
"""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from anytile import _core
from anytile._core import Error
from anytile._torch_internals import has_tangent
from anytile.torch import _differentiable, _gradients, _results
from anytile.torch._custom_op import ByName, Values, define_operator, schema_type, without_dispatcher

_HALF_RANGE = 2**63
_DISPATCHER = 2
"""What `_core.watcher_of` gives when more than autocast is watching."""


class _Operation:
    """`signature` lists the arguments of the kernel's binding, as a schema does, with two more types.

    An `Operand` is a tensor or a number, and an `Unsigned` has 64 bits. A schema has neither.
    The kernel writes to `out`, and to the arguments whose names end in "!".
    """

    def __init__(
        self, name: str, signature: str, result: Callable[..., Tensor] | None = None, operator: str = ""
    ) -> None:
        self.name = name
        declared = [part.split() for part in signature.split(", ")]
        self.kinds = {key.rstrip("!"): kind for kind, key in declared}
        self.arrays = [key for key, kind in self.kinds.items() if kind.startswith(("Tensor", "Operand"))]
        self.options = [key for key in self.kinds if key not in self.arrays]
        self.written = [key.rstrip("!") for _, key in declared if key == "out" or key.endswith("!")]
        schema = {}
        for key, kind in self.kinds.items():
            schema[key] = {"Operand": "Tensor?", "Unsigned": "SymInt"}.get(kind, kind)
            if kind == "Operand":
                schema[f"{key}_number"] = "Scalar?"
        self.parameters = list(schema)
        self.in_place = define_operator(f"anytile::{name}_out", schema, self._write, mutated=self.written)

        self.inputs = {key: kind for key, kind in schema.items() if key not in self.written}
        self.functional = result and define_operator(
            f"anytile::{operator or name}", self.inputs, self._run, results=1, fake=ByName(result)
        )

        if name in _gradients.RULES:
            _gradients.register_gradients(name, self.functional, list(self.inputs))

    def label(self, values: Values) -> str:
        """What the user called."""
        return str(values["activation"]) if self.name == "activate" else self.name

    def encode(self, values: Values) -> Values:
        encoded = dict(values)
        for key, kind in self.kinds.items():
            value = values[key]
            if kind == "Operand":
                encoded[key], encoded[f"{key}_number"] = (value, None) if _is_array(value) else (None, value)
            elif kind == "Unsigned":
                if not 0 <= value < 2 * _HALF_RANGE:
                    raise Error(f"{self.name}: {key} is {value}, and must be an integer from 0 up to 2**64")
                encoded[key] = value - _HALF_RANGE
        return encoded

    def _run(self, values: Values) -> Any:
        def decode(key: str) -> Any:
            value = values.get(key)
            if self.kinds[key] == "Unsigned":
                return values[key] + _HALF_RANGE
            return values.get(f"{key}_number") if value is None else value

        return getattr(_core.ops, self.name)(*map(decode, self.kinds))

    def _write(self, values: Values) -> None:
        self._run(values)


def _each(names: str, signature: str, result: Callable[..., Tensor] | None = None) -> list[_Operation]:
    return [_Operation(name, signature, result) for name in names.split()]


_REDUCTION = "Tensor x, Tensor out, int? axis, bool keepdims"
_QUANTIZED = "Tensor codes, Tensor scales, Tensor? zero_points, int group, int rows_in_group"
_WINDOW = "int[] stride, int[] padding"
_OPERATIONS = {
    operation.name: operation
    for operation in [
        *_each(
            "add subtract multiply divide maximum minimum",
            "Operand a, Operand b, Tensor out",
            _results.arithmetic,
        ),
        _Operation("copy", "Tensor x, Tensor out", _results.like),
        _Operation("transpose", "Tensor x, Tensor out, int axis0, int axis1", _results.transposed),
        _Operation("sum", _REDUCTION, _results.sums),
        *_each("mean max min", _REDUCTION, _results.reduced),
        *_each("argmax argmin", _REDUCTION, _results.places),
        _Operation("cumsum", "Tensor x, Tensor out, int axis", _results.running_sums),
        _Operation("embedding", "Tensor table, Tensor indices, Tensor out", _results.entries),
        _Operation("rotary", "Tensor x, Tensor cos, Tensor sin, Tensor out, bool interleaved", _results.like),
        _Operation(
            "conv2d",
            f"Tensor x, Tensor weight, Tensor? bias, Tensor out, {_WINDOW}, int[] dilation, int groups",
            _results.convolved,
        ),
        *_each(
            "max_pool2d avg_pool2d",
            f"Tensor x, Tensor out, int[] size, {_WINDOW}",
            _results.pooled,
        ),
        _Operation("fft", "Tensor x, Tensor out, bool inverse", _results.spectrum),
        *_each("random_bits uniform normal", "Tensor out, Unsigned seed, Unsigned offset"),
        _Operation(
            "quantize",
            "Tensor x, Tensor? out, Tensor? transposed!, Tensor chosen_scale!, "
            "Tensor? history, Tensor? seen!",
        ),
        _Operation(
            "quantize_groups",
            "Tensor x, Tensor codes!, Tensor scales!, Tensor? zero_points!, int group, int rows_in_group",
        ),
        _Operation("dequantize", f"{_QUANTIZED}, Tensor out"),
        _Operation(
            "quantized_matmul",
            f"Tensor a, {_QUANTIZED}, Tensor out, Tensor? bias, str? activation, Tensor? scale_a",
            _results.by_quantized,
        ),
        _Operation(
            "append_to_cache",
            "Tensor out, Tensor x, Tensor page_table, Tensor lengths, Tensor? counts, float scale",
        ),
        _Operation(
            "sample",
            "Tensor logits, Tensor seed, Tensor out, float temperature, int top_k, float top_p",
            _results.drawn,
        ),
        _Operation("activate_backward", "Tensor grad, Tensor x, Tensor out, str activation"),
        _Operation("embedding_backward", "Tensor grad, Tensor indices, Tensor out"),
        _Operation(
            "conv2d_backward",
            "Tensor grad, Tensor x, Tensor weight, Tensor? out, Tensor? grad_weight!, Tensor? grad_bias!, "
            f"{_WINDOW}, int[] dilation, int groups",
        ),
        *_each(
            "max_pool2d_backward avg_pool2d_backward",
            f"Tensor grad, Tensor x, Tensor out, int[] size, {_WINDOW}",
        ),
        # The rest return their results through _DIFFERENTIABLE.
        _Operation("activate", "Tensor x, Tensor out, str activation"),
        _Operation("softmax", "Tensor x, Tensor out, int axis"),
        _Operation("layer_norm", "Tensor x, Tensor? weight, Tensor? bias, Tensor out, float eps"),
        _Operation("rms_norm", "Tensor x, Tensor? weight, Tensor out, float eps"),
        _Operation("cross_entropy", "Tensor logits, Tensor targets, Tensor out, int ignore_index"),
        _Operation(
            "matmul",
            "Tensor a, Tensor b, Tensor out, Tensor? bias, str? activation, Tensor? scale_a, Tensor? scale_b",
            _results.matmul,
            operator="matmul_with_scales",
        ),
        _Operation("swiglu", "Tensor gate, Tensor up, Tensor out"),
        _Operation(
            "add_rms_norm", "Tensor x, Tensor residual, Tensor? weight, Tensor out, Tensor total!, float eps"
        ),
        _Operation(
            "linear_cross_entropy",
            "Tensor x, Tensor weight, Tensor targets, Tensor out, int ignore_index, Tensor? logsumexp!",
        ),
        _Operation("grouped_matmul", "Tensor a, Tensor b, Tensor cumulative_lengths, Tensor out"),
        _Operation(
            "attention",
            "Tensor q, Tensor k, Tensor v, Tensor out, Tensor? logsumexp!, "
            + ", ".join(
                f"{schema_type(kind)} {key}" for key, kind in _differentiable.ATTENTION_OPTIONS.items()
            ),
        ),
    ]
}

_DIFFERENTIABLE = {
    "activate": (_differentiable.activate, ("x", "activation")),
    "softmax": (_differentiable.softmax, ("x", "axis")),
    "layer_norm": (_differentiable.layer_norm, ("x", "weight", "bias", "eps")),
    "rms_norm": (_differentiable.rms_norm, ("x", "weight", "eps")),
    "cross_entropy": (_differentiable.cross_entropy, ("logits", "targets", "ignore_index")),
    "matmul": (_differentiable.matmul, ("a", "b", "bias", "activation")),
    "swiglu": (_differentiable.swiglu, ("gate", "up")),
    "add_rms_norm": (_differentiable.add_rms_norm, ("x", "residual", "weight", "eps")),
    "linear_cross_entropy": (
        _differentiable.linear_cross_entropy,
        ("x", "weight", "targets", "ignore_index"),
    ),
    "grouped_matmul": (_differentiable.grouped_matmul, ("a", "b", "cumulative_lengths")),
    "attention": (_differentiable.attention, ("q", "k", "v", *_differentiable.ATTENTION_OPTIONS)),
}

# What autocast does to the nearest of PyTorch's own operators.
_IN_LOWER_PRECISION = (
    "matmul",
    "quantized_matmul",
    "grouped_matmul",
    "linear_cross_entropy",
    "attention",
    "conv2d",
)
_IN_FLOAT32_ON_CPU = ("cross_entropy", "fft")
_IN_FLOAT32_ON_GPU = ("cross_entropy", "softmax", "layer_norm", "sum", "cumsum")
_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)


def call(name: str, args: tuple[Any, ...]) -> Any:
    """What `_core.ops.NAME(*args)` does, where PyTorch can see it."""
    operation = _OPERATIONS[name]
    values = dict(zip(operation.kinds, args, strict=True))
    for key in operation.options:
        _require_no_derivative(name, key, values[key])
    arrays = [values[key] for key in operation.arrays if _is_array(values[key])]
    for x in arrays:
        if isinstance(x, torch.fx.Proxy):
            return x.tracer.create_proxy("call_function", call, (name, args), {})
    if not arrays or not all(isinstance(x, Tensor) for x in arrays):
        return _call_with_other_arrays(operation, values)

    returns = all(values[key] is None for key in operation.written)
    if returns:
        values = _autocast(operation, values, arrays[0].device.type)
    if not torch.compiler.is_compiling() and _core.watcher_of(tuple(values.values())) < _DISPATCHER:
        return getattr(_core.ops, name)(*values.values())
    if (
        returns
        and name in _DIFFERENTIABLE
        and values.get("scale_a") is None
        and values.get("scale_b") is None
    ):
        operator, inputs = _DIFFERENTIABLE[name]
        result = operator(*[values[key] for key in inputs])
        return result[0] if "logsumexp" in operation.kinds else result

    has_gradient = returns and name in _gradients.RULES
    if not has_gradient and torch.is_grad_enabled() and any(x.requires_grad for x in arrays):
        raise Error(
            f"{operation.label(values)}: an argument requires a gradient, and this call has no "
            "backward pass; detach it, or use torch.no_grad()"
        )
    encoded = operation.encode(values)
    if returns and operation.functional:
        return operation.functional(*[encoded[key] for key in operation.inputs])
    operation.in_place(*[encoded[key] for key in operation.parameters])
    return values.get("out")


@functools.cache
def _shortcut(name: str, types: tuple[type, ...]) -> Callable[[tuple[Any, ...]], Any] | None:
    """For a differentiable call with arguments of these types, if they are plain, and give no `out`."""
    if name not in _DIFFERENTIABLE:
        return None
    operation, (operator, inputs) = _OPERATIONS[name], _DIFFERENTIABLE[name]
    for key, kind in zip(operation.kinds, types, strict=True):
        plain = (Tensor, torch.nn.Parameter) if key in operation.arrays else (bool, int, float, str)
        is_optional = operation.kinds[key].endswith("?") or key not in inputs
        if not ((kind in plain and key in inputs) or (kind is type(None) and is_optional)):
            return None
    apply, pick = without_dispatcher(operator), itemgetter(*map(list(operation.kinds).index, inputs))
    return (
        (lambda args: apply(*pick(args))[0])
        if "logsumexp" in operation.kinds
        else lambda args: apply(*pick(args))
    )


def call_with_gradient(name: str, args: tuple[Any, ...]) -> Any:
    """As `call`, where only autograd is watching."""
    shortcut = _shortcut(name, tuple(map(type, args)))
    return shortcut(args) if shortcut else call(name, args)


def _require_no_derivative(name: str, key: str, option: object) -> None:
    for x in option if isinstance(option, tuple | list) else (option,):
        if isinstance(x, Tensor) and ((x.requires_grad and torch.is_grad_enabled()) or has_tangent((x,))):
            raise Error(
                f"{name}: {key} is taken as a number, so the derivative of this tensor would be lost; "
                "detach it, or apply it with PyTorch's own operators"
            )


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | torch.fx.Proxy) or (
        value is not None and not isinstance(value, int | float) and hasattr(value, "__dlpack__")
    )


@torch.compiler.disable
def _call_with_other_arrays(operation: _Operation, values: Values) -> Any:
    """Arrays of other libraries are viewed as tensors, if the result is one."""
    if _core.watcher_of(tuple(values.values())) < _DISPATCHER:
        return getattr(_core.ops, operation.name)(*values.values())
    arrays = {key: values[key] for key in operation.arrays if _is_array(values[key])}
    if not isinstance(arrays.get("out", next(iter(arrays.values()), None)), Tensor):
        raise Error(
            f"{operation.label(values)}: PyTorch is following the tensors of this call, and would lose them "
            "in a result of another library; pass only tensors"
        )
    viewed = {key: x if isinstance(x, Tensor) else torch.from_dlpack(x) for key, x in arrays.items()}
    return call(operation.name, tuple((values | viewed).values()))


def _autocast(operation: _Operation, values: Values, device: str) -> Values:
    if device == "meta" or not torch.is_autocast_enabled(device):
        return values
    cast = [key for key in operation.arrays if getattr(values[key], "dtype", None) in _CASTABLE]
    if values.get("page_table") is not None and "k" in cast:
        dtype, cast = values["k"].dtype, ["q"]  # Casting the cache would copy all its pages.
    elif operation.name == "add_rms_norm" and cast[:2] == ["x", "residual"]:
        dtype, cast = torch.promote_types(values["x"].dtype, values["residual"].dtype), cast[:2]
    elif operation.name in _IN_LOWER_PRECISION:
        dtype = torch.get_autocast_dtype(device)
        cast = [key for key in cast if not key.startswith(("scale", "zero_points"))]
    elif operation.name in (_IN_FLOAT32_ON_CPU if device == "cpu" else _IN_FLOAT32_ON_GPU):
        dtype = torch.float32
    elif operation.kinds.get("a") == "Operand" and cast:
        dtype = functools.reduce(torch.promote_types, [values[key].dtype for key in cast])
    else:
        return values
    return values | {key: values[key].to(dtype) for key in cast}
