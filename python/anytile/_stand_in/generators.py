"""Random generators for the stand-in. They are CPU generators, so their numbers are not those of a GPU."""

import weakref
from typing import Any

import torch

from anytile._stand_in import internals
from anytile._stand_in.patching import intercept_constructor, refusing, returning

# On a real GPU, equal seeds give the host and the device unrelated numbers.
_SEED_MASK = 0x9E3779B9
_on_device: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class DeviceGenerator(torch.Generator):  # type: ignore[misc]
    def __new__(cls, device: Any = None) -> "DeviceGenerator":
        return super().__new__(cls)  # type: ignore[no-any-return]

    def __init__(self, device: Any = None) -> None:
        internals.require_first_gpu(device)
        _on_device[internals.identity_of(self)] = self
        self.manual_seed(super().initial_seed())

    @property
    def device(self) -> Any:
        return torch.device("cuda", 0)

    def manual_seed(self, seed: int) -> "DeviceGenerator":
        super().manual_seed(seed)  # Checks it, and makes it unsigned.
        super().manual_seed(super().initial_seed() ^ _SEED_MASK)
        return self

    def initial_seed(self) -> int:
        return int(super().initial_seed() ^ _SEED_MASK)

    def seed(self) -> int:
        super().seed()
        return self.initial_seed()

    get_offset = set_offset = refusing("the Philox offset of a generator")
    graphsafe_get_state = graphsafe_set_state = refusing("a generator's state for CUDA graphs")

    def clone_state(self) -> "DeviceGenerator":
        return DeviceGenerator().set_state(self.get_state())  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceGenerator, (), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


_default = DeviceGenerator()


def for_device(given: Any) -> Any:
    if given is None:
        return _default
    if internals.identity_of(given) not in _on_device:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    return given


def install() -> None:
    _default.manual_seed(torch.initial_seed())  # The program may have called torch.manual_seed already.
    intercept_constructor("Generator", DeviceGenerator)
    torch.cuda.default_generators = (_default,)
    internals.replace_accelerator_generator(returning(_default))
