import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from anytile import _core
from anytile._core import Error

Values = dict[str, Any]

_SCHEMA_TYPES: dict[object, str] = {bool: "bool", int: "SymInt", float: "float", str: "str"}


def custom_op(
    name: str,
    kernel: Any,
    *,
    outputs: Mapping[str, Callable[..., torch.Tensor]],
    grid: Callable[..., tuple[int, ...]] | None = None,
    constants: Mapping[str, Any] | None = None,
    backward: Any = None,
    backward_grid: Callable[..., tuple[int, ...]] | None = None,
) -> Any:
    """Registers a cuTile kernel as the PyTorch operator `name`, such as "mine::scale", and returns that.

    Everything is matched by the names of parameters. `outputs` allocates the arrays that the kernel writes,
    and `constants` gives values, or functions that compute them. The kernel's other parameters are the
    operator's: a tensor, unless it is annotated as a number. Each function takes the names that it needs.

    `backward` is a kernel that may take them too, and `grad_x` for any tensor `x`. It reads the gradients of
    the outputs and writes those of the inputs, which start as zeros. `backward_grid` defaults to `grid`.

    Either kernel may be a plain function that launches kernels itself, and then needs no grid. Its gradients
    start unwritten, and are None where they are not needed.
    """
    forward = _Launch(name, kernel, grid, constants or {})
    for output in outputs:
        if output not in forward.types:
            raise Error(f"{name}: the kernel has no parameter '{output}'; it has {', '.join(forward.types)}")
    inputs = {key: kind for key, kind in forward.types.items() if key not in (*outputs, *forward.constants)}
    allocators = {key: _ByName(function) for key, function in outputs.items()}
    _require_known(name, [key for each in allocators.values() for key in each.names], inputs)
    _require_known(name, forward.needs, [*inputs, *outputs])

    def allocate(*args: Any) -> Any:
        values = dict(zip(inputs, args, strict=True))
        made = tuple(allocator(values) for allocator in allocators.values())
        return made if len(made) > 1 else made[0]

    def run(*args: Any) -> Any:
        made = allocate(*args)
        forward(dict(zip((*inputs, *outputs), (*args, *_as_tuple(made)), strict=True)))
        return made

    gradient = None
    if backward is not None:
        launch = _Launch(f"{name}_backward", backward, backward_grid or grid, forward.constants)
        gradient = _Gradient(launch, inputs, list(outputs))
    schema = _schema(inputs, ["Tensor"] * len(outputs))
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    operator.register_fake(allocate)
    if gradient:
        operator.register_autograd(gradient.compute, setup_context=gradient.save)
    return operator


class _ByName:
    """Calls a function with the values that its parameters name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.names = list(inspect.signature(function).parameters)

    def __call__(self, values: Values) -> Any:
        return self._function(*[values[name] for name in self.names])


class _Launch:
    def __init__(self, name: str, kernel: Any, grid: Any, constants: Mapping[str, Any]) -> None:
        self.name, self.constants, self._kernel = name, constants, kernel
        self.is_function = inspect.isfunction(kernel)
        if not self.is_function and grid is None:
            raise Error(f"{name}: give the kernel's grid, as in grid=lambda x: (len(x),)")
        function = kernel if self.is_function else _function_of(kernel)
        hints = typing.get_type_hints(function)
        self.types = {key: _schema_type(hints.get(key)) for key in inspect.signature(function).parameters}
        self._grid = None if self.is_function else _ByName(grid)
        named = [*self.types, *(self._grid.names if self._grid else [])]
        self._fixed = {key: constants[key] for key in named if key in constants}
        self._computed = {key: _ByName(value) for key, value in self._fixed.items() if callable(value)}
        named = [key for key in named if key not in constants]
        named += [key for compute in self._computed.values() for key in compute.names]
        self.needs = list(dict.fromkeys(named))

    def __call__(self, values: Values) -> None:
        values = values | self._fixed | {key: compute(values) for key, compute in self._computed.items()}
        args = tuple(values[key] for key in self.types)
        if self._grid:
            _core.launch(None, self._grid(values), self._kernel, args)
        else:
            self._kernel(*args)


class _Gradient:
    """The backward pass is an operator too, so that the compiler can trace it. It writes to its arguments."""

    def __init__(self, launch: _Launch, inputs: dict[str, str], outputs: list[str]) -> None:
        self._launch, self._inputs, self._outputs = launch, inputs, outputs
        known = inputs | dict.fromkeys(outputs, "Tensor")
        self._tensors = [key for key, kind in known.items() if kind.startswith("Tensor")]
        known |= {f"grad_{key}": "Tensor" for key in self._tensors}
        _require_known(launch.name, launch.needs, known)
        written = [f"grad_{key}" for key in inputs if f"grad_{key}" in launch.needs]
        if not written:
            raise Error(f"{launch.name}: the kernel must take the gradient of an input x, named grad_x")
        parameters = {key: f"Tensor({key}!)?" if key in written else known[key] for key in launch.needs}
        self._operator = torch.library.custom_op(
            launch.name,
            lambda *args: launch(dict(zip(parameters, args, strict=True))),
            mutates_args=written,
            schema=_schema(parameters, []),
        )
        self._saved = [key for key in self._tensors if key in launch.needs]

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = dict(zip((*self._inputs, *self._outputs), (*inputs, *_as_tuple(output)), strict=True))
        ctx.save_for_backward(*(values[key] for key in self._saved))
        ctx.numbers = {key: value for key, value in values.items() if key not in self._tensors}
        tensors = {key: values[key] for key in self._tensors if values[key] is not None}
        ctx.kinds = {key: (x.shape, x.dtype, x.device) for key, x in tensors.items()}
        ctx.mark_non_differentiable(*(values[key] for key in self._outputs if not self._has_gradient(key)))
        # Or autograd would fill gradients for those too.
        ctx.set_materialize_grads(False)

    def compute(self, ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error(f"{self._launch.name} has no backward pass itself, so create_graph cannot be used")
        values = ctx.numbers | dict(zip(self._saved, ctx.saved_tensors, strict=True))

        def allocate(key: str) -> torch.Tensor:
            shape, dtype, device = ctx.kinds[key]
            saved = values.get(key)
            return (
                torch.empty(shape, dtype=dtype, device=device) if saved is None else torch.empty_like(saved)
            )

        for key, grad in zip(self._outputs, grads, strict=True):
            if self._has_gradient(key):
                values[f"grad_{key}"] = allocate(key).zero_() if grad is None else grad
        needed = dict(zip(self._inputs, ctx.needs_input_grad, strict=True))
        for key, is_needed in needed.items():
            if is_needed and not self._has_gradient(key):
                raise Error(f"{self._launch.name}: '{key}' requires a gradient, but there is no 'grad_{key}'")
            if self._launch.is_function:
                values[f"grad_{key}"] = allocate(key) if is_needed else None
            elif self._has_gradient(key):
                values[f"grad_{key}"] = allocate(key).zero_()
        self._operator(*(values[key] for key in self._launch.needs))
        return tuple(values[f"grad_{key}"] if is_needed else None for key, is_needed in needed.items())

    def _has_gradient(self, key: str) -> bool:
        return f"grad_{key}" in self._launch.types


def _function_of(kernel: Any) -> Any:
    from anytile import _cutile

    return _cutile.function_of(kernel)


def _schema_type(hint: object) -> str:
    members = typing.get_args(hint)
    if type(None) in members:
        return _schema_type(members[0]) + "?"
    return _SCHEMA_TYPES.get(hint, "Tensor")


def _schema(parameters: Mapping[str, str], results: list[str]) -> str:
    return f"({', '.join(f'{kind} {key}' for key, kind in parameters.items())}) -> ({', '.join(results)})"


def _require_known(name: str, wanted: Iterable[str], known: Iterable[str]) -> None:
    for key in wanted:
        if key not in known:
            raise Error(f"{name}: nothing is named '{key}'; there are {', '.join(known)}")


def _as_tuple(made: Any) -> tuple[torch.Tensor, ...]:
    return made if isinstance(made, tuple) else (made,)
