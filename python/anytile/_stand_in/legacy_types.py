"""torch.cuda.FloatTensor and its like, which PyTorch ties to the real CUDA device."""

from typing import Any

import torch

_KINDS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


class _TensorType(type):
    dtype: Any
    is_cuda, is_sparse, layout = True, False, torch.strided

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == f"torch.cuda.{cls.__name__}"

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return torch.empty(0, dtype=cls.dtype, device="cuda").new(*args, **kwargs)


def install() -> None:
    types: dict[object, _TensorType] = {}
    for name in (f"{kind}Tensor" for kind in _KINDS):
        made = _TensorType(name, (), {"__module__": "torch.cuda", "dtype": getattr(torch, name).dtype})
        types |= dict.fromkeys([made, getattr(torch.cuda, name), f"torch.cuda.{name}"], made)
        setattr(torch.cuda, name, made)
    convert, set_default = torch.Tensor.type, torch.set_default_tensor_type
    default_is_on_device = False

    def to_type(self: Any, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        if dtype in types:
            return self.to("cuda", types[dtype].dtype, non_blocking, **options)
        return convert(self) if dtype is None else convert(self, dtype, non_blocking, **options)

    def set_default_tensor_type(kind: Any, /) -> None:
        nonlocal default_is_on_device
        set_default(getattr(torch, types[kind].__name__) if kind in types else kind)
        if kind in types or default_is_on_device:
            default_is_on_device = kind in types
            torch.set_default_device("cuda" if default_is_on_device else None)

    to_type.__name__ = "type"
    torch.Tensor.type, torch.set_default_tensor_type = to_type, set_default_tensor_type
