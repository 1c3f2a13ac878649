"""PyTorch's operators on the stand-in: each runs its CPU kernel on the same memory."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from anytile._stand_in import generators, internals, memory, pinning, precision
from anytile._stand_in.internals import DEVICE_KEY, NESTED_KEY, Function, as_kernel
from anytile._stand_in.patching import ATEN, FALLBACKS, find_operator, refuse, refusing

# Their CPU kernels never touch the values themselves, so they serve any device.
_FOR_ANY_DEVICE = (
    *("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"),
    *("_nested_view_from_buffer", "is_set_to", "native_dropout"),
)
# They have one kernel for all devices, which leaves an outside backend to do the work.
_LEFT_TO_BACKENDS = ("copy_", "convolution", "_convolution", "convolution_backward")

# The parameters that may be CPU tensors on a real GPU too.
_MAY_BE_ON_HOST = {
    "copy_": ("self", "src"),
    "index": ("indices",),
    "_index_put_impl_": ("indices",),
    "_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("targets", "input_lengths", "target_lengths"),
    "bernoulli_": ("p",),
}
# Others take a CPU tensor with no axes as a number.
_TAKE_NO_HOST_NUMBERS = ("stack", "cat", "index_select", "gather")


class _Operator:
    def __init__(self, operator: Any) -> None:
        self._name = operator.name().removeprefix("aten::").partition(".")[0]
        if not internals.runs_on_cpu(operator) and operator.name() not in precision.WITH_OUTPUT_TYPE:
            refuse(f"the operator {operator.name()}, which has no CPU kernel,")
        parameters = internals.parameters_of(operator)
        self._names = [each.name for each in parameters]
        self._written = [each.name for each in parameters if each.is_written]
        self._tensors = [each.name for each in parameters if each.is_tensor]
        self._run = precision.as_on_gpu(operator, writes=bool(self._written))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self._names, args, strict=False)) | kwargs
        self._require_one_device(given)
        aliases = memory.Aliases()
        values = {name: aliases.on_host(value) for name, value in given.items()}
        if "generator" in self._names:
            values["generator"] = generators.for_device(values.get("generator"))
        self._restore_tensors(values)
        try:
            result = self._run(*[values.pop(name) for name in self._names[: len(args)]], **values)
        finally:
            aliases.write_back([given.get(name) for name in self._written])
        return given["self"] if self._name == "copy_" else aliases.on_device(result)

    def _require_one_device(self, given: dict[str, Any]) -> None:
        for name, value in given.items():
            for tensor in _tensors_in(value):
                if memory.is_device(tensor.device) or name in _MAY_BE_ON_HOST.get(self._name, ()):
                    continue
                if tensor.dim() > 0 or name in self._written or self._name in _TAKE_NO_HOST_NUMBERS:
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two devices, "
                        f"cuda:0 and {tensor.device}! (when checking argument {name} of {self._name})"
                    )

    def _restore_tensors(self, values: dict[str, Any]) -> None:
        """A number that PyTorch wrapped in a tensor gets here as a number, which few operators take back."""
        for name in self._tensors:
            number = values.get(name)
            if isinstance(number, int | float | complex) and not internals.takes_numbers_as_tensors(
                self._name
            ):
                other = next(_tensors_in(list(values.values())))
                exact = torch.tensor(number, dtype=type(number), device="cpu")
                values[name] = exact.to(torch.result_type(other, number))


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors_in(each)


_prepare = functools.cache(_Operator)


def _run_on_host(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _prepare(operator)(*args, **kwargs)


def on_host(namespace: str, name: str) -> Function:
    """The operator is looked up when it is called, since there are too many to do so at each start."""
    return as_kernel(lambda *args, **kwargs: _run_on_host(find_operator(name, namespace), *args, **kwargs))


def _to_copy(source: Any, *, device: Any = None, pin_memory: Any = None, **options: Any) -> Any:
    aliases, target = memory.Aliases(), device or source.device
    copy = torch.ops.aten._to_copy.default(aliases.on_host(source), device=aliases.on_host(target), **options)
    if memory.is_device(target):
        return aliases.on_device(copy)
    return pinning.mark(copy) if copy.is_cpu and (pin_memory or options.get("non_blocking")) else copy


def _set_storage(tensor: Any, storage: Any, *geometry: Any) -> Any:
    storage = storage.untyped()
    if not memory.is_device(storage.device):
        raise RuntimeError(
            'Attempted to set the storage of a tensor on device "cuda:0" to a storage on different device '
            f'"{storage.device}"'
        )
    host = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(memory.host_storage(storage), *geometry)
    return memory.follow_host(tensor, storage, host)


def _also_register_for_stand_in(register: Function) -> Function:
    """Programs register their own kernels under the dispatch keys of the real device."""
    keys = {
        "CUDA": DEVICE_KEY,
        "AutogradCUDA": internals.AUTOGRAD_KEY,
        "AutocastCUDA": internals.AUTOCAST_KEY,
    }

    @functools.wraps(register)
    def impl(self: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> None:
        given = dispatch_key or self.dispatch_key

        def has_kernel(key: str) -> bool:
            return not options.get("allow_override") and internals.has_python_kernel(self.ns, op_name, key)

        # A library may name both devices. Its first kernel then stays.
        if any(given == ours and has_kernel(real) and has_kernel(ours) for real, ours in keys.items()):
            return
        register(self, op_name, fn, dispatch_key, **options)
        if self.ns != "aten" and (key := keys.get(given)) and not has_kernel(key):
            kernel = internals.without_autocast(fn) if key == internals.AUTOCAST_KEY else fn
            register(self, op_name, kernel, key, **options)

    return impl


def install() -> None:
    # The fallback would do for all, but PyTorch prefers its generic kernels, which take several steps.
    names = (*internals.operators_with_kernel("CPU"), *_LEFT_TO_BACKENDS)
    kernels = {name: on_host("aten", name) for name in names}
    special = {
        **{
            name: functools.partial(internals.call_cpu_kernel, find_operator(name))
            for name in _FOR_ANY_DEVICE
        },
        "_to_copy": _to_copy,
        "_copy_from": lambda source, target, *_: target.copy_(source),
        "_efficientzerotensor": torch.zeros,
        "set_.source_Storage": _set_storage,
        "set_.source_Storage_storage_offset": _set_storage,
    }
    kernels |= {name: as_kernel(kernel) for name, kernel in special.items()}
    for name in internals.operators_with_kernel("CompositeImplicitAutograd"):
        kernels.pop(name, None)  # With our kernel, autograd could not differentiate through their parts.
    for name, kernel in kernels.items():
        ATEN.impl(name, kernel, DEVICE_KEY)
    for name in kernels.keys() & internals.operators_with_kernel("NestedTensorCPU"):
        ATEN.impl(name, kernels[name] if name == "_to_copy" else on_host("aten", name), NESTED_KEY)
    internals.serve_nested_geometry(ATEN)
    for key in (DEVICE_KEY, NESTED_KEY):
        FALLBACKS.fallback(as_kernel(_run_on_host), key)
    for kind in ("Sparse", "SparseCsr", "Quantized"):
        FALLBACKS.fallback(refusing(memory.UNSUPPORTED_TENSORS), kind + DEVICE_KEY)
    torch.library.Library.impl = _also_register_for_stand_in(torch.library.Library.impl)
