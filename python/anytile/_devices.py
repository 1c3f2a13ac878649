"""What each backend found on this machine."""

from dataclasses import dataclass

from anytile._core import find_devices


@dataclass(frozen=True)
class Device:
    backend: str
    usable: bool
    description: str
    """The device and its target, or why the backend cannot be used and what to do."""

    def __str__(self) -> str:
        return f"{self.backend:8}{'' if self.usable else 'unavailable: '}{self.description}"


def devices() -> list[Device]:
    """One entry for each device, and one for each backend that has none."""
    return [Device(*report) for report in find_devices()]
