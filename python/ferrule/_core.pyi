import enum
from collections.abc import Mapping, Sequence
from typing import Any

def version() -> str: ...
def supported_operators() -> list[str]: ...
def read_info(source: bytes | str, /) -> dict[str, Any]: ...

class Device:
    @staticmethod
    def cpu(threads: int, /) -> Device: ...
    @staticmethod
    def open(name: str, /) -> Device: ...
    @staticmethod
    def available() -> list[str]: ...
    def name(self) -> str: ...
    def description(self) -> str: ...

class Precision(enum.Enum):
    float32 = 0
    tf32 = 1
    float16 = 2

class Type:
    @property
    def name(self) -> str: ...
    @property
    def item(self) -> Type: ...
    @property
    def key(self) -> Type: ...

class Container:
    def __init__(self, type: Type, items: list[Any], /) -> None: ...

class Flag:
    raised: bool

class Session:
    def __init__(
        self,
        source: bytes | str,
        device: Device,
        threads: int,
        optimize: bool,
        winograd: bool,
        memory_limit: int,
        data_folder: str | None,
        extra_outputs: Sequence[str],
        precision: Precision,
    ) -> None: ...
    def run(
        self,
        names: Sequence[str],
        inputs: Mapping[str, object],
        flags: Sequence[Flag],
        seconds: float | None,
        interruptible: bool,
        steps: list[tuple[str, str, str, int, int]] | None,
    ) -> list[Any] | None: ...
    def info(self) -> dict[str, Any]: ...
    def warnings(self) -> list[str]: ...
    def trim(self) -> None: ...
    def close(self) -> None: ...
