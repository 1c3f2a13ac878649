"""Every private name of PyTorch that the stand-in uses, apart from those of operators."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.jit._builtins
import torch.utils._device

from anytile._core import Error, never_raising

Function = Callable[..., Any]

DEVICE_KEY, AUTOGRAD_KEY, AUTOCAST_KEY = "PrivateUse1", "AutogradPrivateUse1", "AutocastPrivateUse1"
NESTED_KEY = "NestedTensorPrivateUse1"

_C = torch._C
DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)
_registered: list[object] = []  # PyTorch holds no reference to these.
_of_thread = threading.local()


def register_backend() -> None:
    """From here on the name "cuda" means PrivateUse1, in Python and in C++."""
    if not hasattr(_C, "_acc"):
        raise Error(f"PyTorch {torch.__version__} is too old to run with no GPU; install 2.11 or later")
    if (name := _C._get_privateuse1_backend_name()) != "privateuseone":
        raise Error(f'the stand-in for "cuda" needs the device type that PyTorch has given to "{name}"')
    _keep_backward_on_the_calling_thread()
    # PyTorch takes no name that is spelled like one of its own, and then uses the name in lower case.
    torch.utils.rename_privateuse1_backend("CUDA")
    if _C._dispatch_key_for_device("cuda") != DEVICE_KEY:
        raise Error(f'PyTorch {torch.__version__} does not let a stand-in take the name "cuda"')

    class Hooks(_C._acc.PrivateUse1Hooks):  # type: ignore[name-defined,misc]
        is_available = is_built = has_primary_context = lambda *_: True

    class Guard(_C._acc.DeviceGuard):  # type: ignore[name-defined,misc]
        __slots__ = ()  # Searching an instance's dictionary would clear a pending exception.
        type_ = staticmethod(never_raising(_C._autograd.DeviceType.PrivateUse1, _of_thread))

    hooks, guard = Hooks(), Guard()
    _registered.extend([hooks, guard])
    _C._acc.register_python_privateuseone_hook(hooks)
    _C._acc.register_python_privateuseone_device_guard(guard)
    # Otherwise the first use of the device would start the CUDA driver.
    torch.cuda._initialized = True
    torch.cuda._exchange_device = _exchange_device
    torch.cuda._maybe_exchange_device = lambda index: _exchange_device(index)  # Dynamo wants two functions.


def require_first_gpu(device: Any = None) -> None:
    """`device` is given in any of the ways that torch.cuda takes."""
    index = device
    if device is not None and not isinstance(device, int):
        if torch.device(device).type != "cuda":
            raise ValueError(f"Expected a cuda device, but got: {device}")
        index = torch.device(device).index
    if index is not None and index > 0:
        raise Error(f"cuda:{index} was asked for, but with no GPU the CPU stands in for cuda:0 alone")


def _exchange_device(index: int) -> int:
    require_first_gpu(index)
    return min(index, 0)


def _keep_backward_on_the_calling_thread() -> None:
    """Autograd's thread for a device would forbid backward() after fork(), and can abort Python's exit."""
    with torch.inference_mode(False), torch.enable_grad():
        # Autograd counts the devices once, at its first use.
        torch.ones((), device="cpu", requires_grad=True).clone().backward()

    class Engine(_C._ImperativeEngine):  # type: ignore[name-defined,misc]
        def run_backward(self, *args: Any, **kwargs: Any) -> Any:
            try:
                with torch.autograd.set_multithreading_enabled(False):
                    return super().run_backward(*args, **kwargs)
            except SystemError:  # The device guard has taken away a hook's exception.
                if (error := vars(_of_thread).pop("error", None)) is None:
                    raise
            raise error

    torch.autograd.Variable._execution_engine = Engine()


def storage_at(address: int, size: int, device: Any) -> Any:
    """A storage that does not own its memory."""
    return _C._construct_storage_from_data_pointer(address, device, size)


CAN_REPOINT = hasattr(torch.UntypedStorage, "_swap_data_ptr_")  # PyTorch 2.11 cannot.


def repoint(storage: Any, address: int, size: int) -> None:
    """Every tensor on `storage` sees the new memory."""
    # A swap needs equal sizes, or one empty storage.
    storage._swap_data_ptr_(storage_at(0, 0, storage.device))
    storage._swap_data_ptr_(storage_at(address, size, storage.device))


def forbid_access(storage: Any, message: str) -> None:
    _C._set_storage_data_ptr_access_error_msg(storage._cdata, message)


def empty_device_tensor(dtype: Any) -> Any:
    return _C._acc.create_empty_tensor((0,), dtype)


def copy_lazy_signs(source: Any, target: Any) -> None:
    if source.is_conj():
        _C._set_conj(target, True)
    if source.is_neg():
        _C._set_neg(target, True)


def nested_geometry(tensor: Any) -> tuple[Any, ...]:
    return (
        tensor._nested_tensor_size(),
        tensor._nested_tensor_strides(),
        tensor._nested_tensor_storage_offsets(),
    )


def nested_view(buffer: Any, geometry: tuple[Any, ...]) -> Any:
    return call_cpu_kernel(torch.ops.aten._nested_view_from_buffer.default, buffer, *geometry)


def serve_nested_geometry(library: Any) -> None:
    """It is kept on the host, whatever the tensor's device."""
    for name in ("_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets"):
        kernel = functools.partial(getattr(torch.ops.aten, name).default.redispatch, _keys("NestedTensorCPU"))
        library.impl(name, kernel, NESTED_KEY)


def fused_attention(q: Any, k: Any, v: Any, is_causal: bool, scale: float | None) -> Any:
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, is_causal, scale=scale)[0]


def identity_of(generator: Any) -> int:
    """An operator gets a new Python object for the generator that it was given."""
    return int(generator._cdata)


def _keys(*names: str) -> Any:
    sets = [_C.DispatchKeySet(_C._parse_dispatch_key(name)) for name in names]
    return functools.reduce(lambda a, b: a | b, sets)


_CPU = _keys("CPU")
_AUTOCAST = _keys(AUTOCAST_KEY)
_ABOVE_KERNELS = _keys("AutocastCPU", AUTOCAST_KEY, "AutogradFunctionality", "ADInplaceOrView")


def call_cpu_kernel(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Whatever the device of the arguments."""
    return operator.redispatch(_CPU, *args, **kwargs)


def as_kernel(function: Function) -> Function:
    """Hides what `function` does from autograd, autocast and __torch_function__, like a kernel in C++."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _C.DisableTorchFunction(), _C._ExcludeDispatchKeyGuard(_ABOVE_KERNELS):
            return function(*args, **kwargs)

    return kernel


def without_autocast(function: Function) -> Function:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with _C.DisableTorchFunction(), _C._ExcludeDispatchKeyGuard(_AUTOCAST):
            return function(*args, **kwargs)

    return kernel


def operators_with_kernel(key: str, namespace: str = "aten") -> list[str]:
    """Names such as "add.Tensor"."""
    names = _C._dispatch_get_registrations_for_dispatch_key(key)
    return [name.partition("::")[2] for name in names if name.startswith(f"{namespace}::")]


def has_python_kernel(namespace: str, operator: Any, key: str) -> bool:
    name = operator if isinstance(operator, str) else operator.name()
    return f"{namespace}/{name.rpartition('::')[2]}/{key}" in torch.library._impls


def runs_on_cpu(operator: Any) -> bool:
    has_kernel = _C._dispatch_has_computed_kernel_for_dispatch_key
    return any(has_kernel(operator.name(), key) for key in ("CPU", "NestedTensorCPU"))


class Parameter(NamedTuple):
    name: str
    is_tensor: bool
    is_written: bool


def parameters_of(operator: Any) -> list[Parameter]:
    return [
        Parameter(each.name, str(each.type) == "Tensor", bool(each.alias_info and each.alias_info.is_write))
        for each in operator._schema.arguments
    ]


def takes_numbers_as_tensors(name: str) -> bool:
    return bool(_C._should_allow_numbers_as_tensors(name))


def replace_builtin(name: str, function: Function) -> None:
    """Replaces `torch.<name>`. TorchScript and default devices go on treating it as the original."""
    original = getattr(torch, name)
    function.__module__, function.__name__, function.__qualname__ = "torch", name, name
    function.__doc__ = original.__doc__
    if original in (constructors := torch.utils._device._device_constructors()):
        constructors.add(function)
    torch.jit._builtins._register_builtin(function, f"aten::{name}")
    setattr(torch, name, function)


def bypass_inductor(wanted: Callable[[Any], bool]) -> None:
    """torch.compile runs the graphs that are `wanted` as they were traced."""
    # For graphs on the CPU too, Inductor would ask Triton about the GPU that it has been told of.
    os.environ["TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION"] = "1"
    if config := sys.modules.get("torch._inductor.config"):
        config.triton_disable_device_detection = True  # type: ignore[attr-defined]
    compile_graph = torch._TorchCompileInductorWrapper.__call__

    def compile_unless_wanted(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        return graph.forward if wanted(graph) else compile_graph(self, graph, *args, **kwargs)

    torch._TorchCompileInductorWrapper.__call__ = compile_unless_wanted


def replace_sharing_between_processes(function: Function) -> None:
    torch.UntypedStorage._share_cuda_ = function


def allow_swapping_data(library: Any) -> None:
    """Module.to() keeps its parameters only if `.data` may be swapped between the CPU and the device."""

    def may_swap(*tensors: Any) -> bool:
        return all(each.layout == torch.strided and each.device.type in ("cpu", "cuda") for each in tensors)

    library.impl("_has_compatible_shallow_copy_type", as_kernel(may_swap), DEVICE_KEY)


def replace_properties_class(kind: type) -> None:
    """Dynamo takes an instance of this class as a constant."""
    torch.cuda._CudaDeviceProperties = kind


def claim_capability(capability: tuple[int, int]) -> None:
    """On a real GPU too. get_device_capability reads these properties."""
    kind = torch.cuda._CudaDeviceProperties
    kind.major, kind.minor = capability


def replace_sleep(function: Function) -> None:
    torch.cuda._sleep = function


def replace_accelerator_generator(function: Function) -> None:
    _C._accelerator_getDefaultGenerator = function
