"""Where a model runs."""

from typing import Any

from ferrule import _arguments, _core
from ferrule._errors import InvalidArgument


class Device:
    """Where a model runs. Sessions may share one, and each keeps its own alive."""

    __slots__ = ("_device", "_isolated", "_threads")

    def __init__(self, name: str, isolate: bool = False) -> None:
        """Opens the device called `name`, or raises DeviceUnavailable with the cause.

        With `isolate`, only workers load a GPU's driver, and every session on it is isolated.
        """
        if not isinstance(name, str):
            raise InvalidArgument(f"device: expected a name or a Device, got {name!r:.80}")
        self._device = _core.Device.isolated(name) if isolate else _core.Device.open(name)
        self._isolated = bool(isolate)
        self._threads: int | None = None

    @classmethod
    def cpu(cls, threads: int | None = None) -> "Device":
        """The CPU: with the pool that the process shares, or with its own of `threads` threads."""
        if threads is None:
            return cls("cpu")
        threads = _arguments.whole_number("threads", threads, 1, _arguments.MAX_THREADS)
        return cls._of(_core.Device.cpu(threads), threads=threads)

    @classmethod
    def _of(
        cls, native: _core.Device, isolated: bool = False, threads: int | None = None
    ) -> "Device":
        device = cls.__new__(cls)
        device._device, device._isolated, device._threads = native, isolated, threads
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

    def synchronize(self) -> None:
        """Waits for what any library has queued on a CUDA card, and not at all on other devices.

        It spoils any capture of a graph there, as `cudaDeviceSynchronize` does.
        """
        self._device.synchronize()

    def __repr__(self) -> str:
        return f"<ferrule.Device {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._threads is not None:
            return Device.cpu, (self._threads,)
        return Device, (self.name, self._isolated)
