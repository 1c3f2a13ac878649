import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from anytile import _core
from anytile._core import Error
from anytile._torch_internals import counting_versions, has_tangent, with_own_version

Values = dict[str, Any]

_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradPrivateUse1")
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
    mutates_args: Iterable[str] = (),
) -> Any:
    """Registers a cuTile kernel as the PyTorch operator `name`, such as "mine::scale", and returns that.

    Everything is matched by the names of parameters. `outputs` allocates the arrays that the kernel writes,
    and `constants` gives values, or functions that compute them. The kernel's other parameters are the
    operator's: a tensor, unless it is annotated as a number. Each function takes the names that it needs.
    The kernel may write to an input only if `mutates_args` names it.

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
    allocators = {key: ByName(function) for key, function in outputs.items()}
    _require_known(name, [key for each in allocators.values() for key in each.names], inputs)
    _require_known(name, forward.needs, [*inputs, *outputs])

    mutated = [mutates_args] if isinstance(mutates_args, str) else list(mutates_args)
    _require_known(name, mutated, [key for key, kind in inputs.items() if kind.startswith("Tensor")])
    if mutated and backward is not None:
        raise Error(f"{name}: PyTorch takes no backward pass for an operator that writes to its inputs")

    def allocate(values: Values) -> Any:
        made = tuple(allocator(values) for allocator in allocators.values())
        return made[0] if len(made) == 1 else made or None

    def run(values: Values) -> Any:
        made = allocate(values)
        forward(values, dict(zip(outputs, _as_tuple(made), strict=True)), mutated)
        return made

    gradient = None
    if backward is not None:
        launch = _Launch(f"{name}_backward", backward, backward_grid or grid, forward.constants)
        gradient = _Gradient(launch, inputs, list(outputs))
    operator = define_operator(name, inputs, run, results=len(outputs), fake=allocate, mutated=mutated)
    if gradient:
        operator.register_autograd(gradient.compute, setup_context=gradient.save)
        _parts[operator] = kernel, [(allocator, list(inputs)) for allocator in allocators.values()], gradient
    return operator


# Each differentiable operator's kernel, output allocators and gradient, for `without_dispatcher`.
_parts: dict[Any, tuple[Any, Any, "_Gradient"]] = {}


def without_dispatcher(operator: Any) -> Callable[..., Any]:
    """The operator as an autograd function, which is far cheaper to call. Nothing watches what it writes.

    Its kernel must be a plain function that takes the inputs and then the outputs.
    """
    kernel, allocators, gradient = _parts[operator]
    makers = [allocator.by_position(names) for allocator, names in allocators]

    def forward(ctx: Any, *inputs: Any) -> Any:
        made = [make(inputs) for make in makers]
        kernel(*inputs, *made)
        output = made[0] if len(made) == 1 else tuple(made)
        gradient.save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient.compute)}
    function: Any = type(f"anytile{kernel.__name__}", (torch.autograd.Function,), methods)
    return typing.cast(Callable[..., Any], function.apply)


def define_operator(
    name: str,
    parameters: Mapping[str, str],
    run: Callable[[Values], Any],
    *,
    results: int = 0,
    fake: Callable[[Values], Any] | None = None,
    mutated: Sequence[str] = (),
) -> Any:
    """`parameters` gives each one's type in a schema. `run`, and `fake` for tracers, take values by name."""

    def by_position(function: Callable[[Values], Any]) -> Callable[..., Any]:
        return lambda *args: function(dict(zip(parameters, args, strict=True)))

    declared = [
        f"{kind.replace('Tensor', f'Tensor({key}!)') if key in mutated else kind} {key}"
        for key, kind in parameters.items()
    ]
    schema = f"({', '.join(declared)}) -> ({', '.join(['Tensor'] * results)})"
    _guards.pop(name, None)
    operator = torch.library.custom_op(name, by_position(run), mutates_args=mutated, schema=schema)
    if fake:
        operator.register_fake(by_position(fake))
    _guards[name] = _refuse_tangents(name)
    return operator


_guards: dict[str, torch.library.Library] = {}
"""Kernels stay registered for as long as their library lives."""


def _refuse_tangents(name: str) -> torch.library.Library:
    """PyTorch's own autograd kernel for a custom operator drops tangents, making the derivative zero."""
    namespace, short_name = name.split("::")
    library = torch.library.Library(namespace, "IMPL")

    def guard(autograd: Any, keys: Any, *args: Any) -> Any:
        if has_tangent(args):
            raise Error(f"{name} has no forward derivative; use reverse mode, as backward() does")
        return autograd.call_boxed(keys, *args)

    for key in _AUTOGRAD_KEYS:
        kernel = functools.partial(guard, torch.library.get_kernel(name, key))
        library.impl(short_name, kernel, key, with_keyset=True)
    return library


class ByName:
    """Calls a function with the values that its parameters name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.names = list(inspect.signature(function).parameters)

    def __call__(self, values: Values) -> Any:
        return self._function(*[values[name] for name in self.names])

    def by_position(self, names: list[str]) -> Callable[[Sequence[Any]], Any]:
        """The same, for values in the order of `names`."""
        function, places = self._function, [names.index(name) for name in self.names]
        return lambda values: function(*map(values.__getitem__, places))


class _Launch:
    def __init__(self, name: str, kernel: Any, grid: Any, constants: Mapping[str, Any]) -> None:
        self.name, self.constants, self._kernel = name, constants, kernel
        self.is_function = inspect.isfunction(kernel)
        if not self.is_function and grid is None:
            raise Error(f"{name}: give the kernel's grid, as in grid=lambda x: (len(x),)")
        function = kernel if self.is_function else _function_of(kernel)
        hints = typing.get_type_hints(function)
        self.types = {key: schema_type(hints.get(key)) for key in inspect.signature(function).parameters}
        self._grid = None if self.is_function else ByName(grid)
        named = [*self.types, *(self._grid.names if self._grid else [])]
        self._fixed = {key: constants[key] for key in named if key in constants}
        self._computed = {key: ByName(value) for key, value in self._fixed.items() if callable(value)}
        named = [key for key in named if key not in constants]
        named += [key for compute in self._computed.values() for key in compute.names]
        self.needs = list(dict.fromkeys(named))

    def __call__(self, inputs: Values, outputs: Values, mutated: Sequence[str]) -> None:
        kept = {key: x for key, x in inputs.items() if isinstance(x, torch.Tensor) and key not in mutated}
        if not self.is_function:
            return self._run(inputs | outputs, kept, mutated)
        # A function may also write with PyTorch's own operators, which only the versions show.
        kept = {key: with_own_version(x) if mutated or x.is_inference() else x for key, x in kept.items()}
        before = {key: x._version for key, x in kept.items()}
        with counting_versions():
            self._run(inputs | kept | outputs, kept, mutated)
        for key, x in kept.items():
            if x._version != before[key]:
                raise Error(
                    f"{self.name}: the kernel writes to its input '{key}', which PyTorch would not know; "
                    f'write to an output, or declare mutates_args=["{key}"] if the operator has no '
                    "backward pass"
                )

    def _run(self, values: Values, kept: Values, mutated: Sequence[str]) -> None:
        writable = [values[key] for key in mutated]
        values = values | self._fixed | {key: compute(values) for key, compute in self._computed.items()}
        args = tuple(values[key] for key in self.types)
        if self._grid:
            launch = functools.partial(_core.launch, None, self._grid(values), self._kernel, args)
        else:
            launch = functools.partial(self._kernel, *args)
        _core.run_as_operator(self.name, kept, writable, launch)


class _Kind(typing.NamedTuple):
    """What it takes to make the gradient of a tensor that is not saved."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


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
        parameters = {key: "Tensor?" if key in written else known[key] for key in launch.needs}
        self._operator = define_operator(
            launch.name, parameters, lambda values: launch(values, {}, written), mutated=written
        )
        self._saved = [key for key in self._tensors if key in launch.needs]
        # Places among the inputs and outputs, since `save` is on the path of every call.
        self._keys = [*inputs, *outputs]
        self._saved_places = [self._keys.index(key) for key in self._saved]
        self._other_places = [place for place, key in enumerate(self._keys) if key not in self._saved]
        self._constant_places = [self._keys.index(key) for key in outputs if not self._has_gradient(key)]

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = (*inputs, *output) if isinstance(output, tuple) else (*inputs, output)
        ctx.save_for_backward(*map(values.__getitem__, self._saved_places))
        ctx.others = [
            _Kind(x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else x
            for x in map(values.__getitem__, self._other_places)
        ]
        if self._constant_places:
            ctx.mark_non_differentiable(*map(values.__getitem__, self._constant_places))
        # Otherwise autograd fills a tensor of zeros for each result that has no gradient.
        ctx.set_materialize_grads(False)

    def compute(self, ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error(f"{self._launch.name} has no backward pass itself, so create_graph cannot be used")
        values = dict(zip(map(self._keys.__getitem__, self._other_places), ctx.others, strict=True))
        values |= zip(self._saved, ctx.saved_tensors, strict=True)

        def allocate(key: str) -> torch.Tensor:
            x = values[key]
            return (
                torch.empty(x.shape, dtype=x.dtype, device=x.device)
                if isinstance(x, _Kind)
                else torch.empty_like(x)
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


def schema_type(hint: object) -> str:
    members = typing.get_args(hint)
    if type(None) in members:
        return schema_type(members[0]) + "?"
    return _SCHEMA_TYPES.get(hint, "Tensor")


def _require_known(name: str, wanted: Iterable[str], known: Iterable[str]) -> None:
    for key in wanted:
        if key not in known:
            raise Error(f"{name}: nothing is named '{key}'; there are {', '.join(known)}")


def _as_tuple(made: Any) -> tuple[torch.Tensor, ...]:
    return made if isinstance(made, tuple) else () if made is None else (made,)
