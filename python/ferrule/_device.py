"""Devices, and ONNX Runtime's providers as names for them."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule import _arguments, _core
from ferrule._errors import DeviceUnavailable, InvalidArgument

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]

CPU_PROVIDER = "CPUExecutionProvider"
DEVICE_NAMES = {"CUDAExecutionProvider": "cuda", CPU_PROVIDER: "cpu"}  # The best comes first.


class Device:
    """Where a model runs. Sessions may share one, and each keeps its own alive."""

    __slots__ = ("_device", "_threads")

    def __init__(self, name: str) -> None:
        """Opens the device called `name`, or raises DeviceUnavailable with the cause."""
        if not isinstance(name, str):
            raise InvalidArgument(f"device: expected a name or a Device, got {name!r:.80}")
        self._device = _core.Device.open(name)
        self._threads: int | None = None

    @classmethod
    def cpu(cls, threads: int | None = None) -> "Device":
        """The CPU: with the pool that the process shares, or with its own of `threads` threads."""
        if threads is None:
            return cls("cpu")
        device = cls.__new__(cls)
        device._threads = _arguments.whole_number("threads", threads, 1, _arguments.MAX_THREADS)
        device._device = _core.Device.cpu(device._threads)
        return device

    @staticmethod
    def available() -> list[str]:
        """The names that can be opened on this machine."""
        return _core.Device.available()

    @property
    def name(self) -> str:
        return self._device.name()

    @property
    def description(self) -> str:
        """For people, such as "cpu (AVX2, 8 threads)"."""
        return self._device.description()

    def __repr__(self) -> str:
        return f"<ferrule.Device {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (Device, (self.name,)) if self._threads is None else (Device.cpu, (self._threads,))


def get_available_providers() -> list[str]:
    """The providers that a session can use on this machine, the best first."""
    available = Device.available()
    return [provider for provider, name in DEVICE_NAMES.items() if name in available]


def providers_of(device: Device) -> list[str]:
    own = [provider for provider, name in DEVICE_NAMES.items() if name == device.name]
    return list(dict.fromkeys([*own, CPU_PROVIDER]))


def preferred_device(providers: Providers) -> tuple[Device, list[str]]:
    """The first provider that is there, else the CPU, and why each one before it is not."""
    passed_over: list[str] = []
    for provider in _names(providers):
        cause = f"ferrule has {', '.join(get_available_providers())}"
        if provider in DEVICE_NAMES:
            try:
                return Device(DEVICE_NAMES[provider]), passed_over
            except DeviceUnavailable as error:
                cause = str(error)
        passed_over.append(f"{provider} is not available: {cause}")
    return Device.cpu(), passed_over


def _names(providers: Providers) -> list[str]:
    with contextlib.suppress(TypeError, LookupError):
        names = [each if isinstance(each, str) else each[0] for each in providers]
        if not isinstance(providers, str) and all(isinstance(name, str) for name in names):
            return names
    raise InvalidArgument(
        f"providers: expected a list of names or (name, options) pairs, got {providers!r:.80}"
    )
