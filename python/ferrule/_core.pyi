import enum
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

def version() -> str: ...
def supported_operators() -> list[str]: ...
def read_info(source: bytes | str, /) -> dict[str, Any]: ...

class Device:
    @staticmethod
    def cpu(threads: int, /) -> Device: ...
    @staticmethod
    def open(name: str, /) -> Device: ...
    @staticmethod
    def isolated(name: str, /) -> Device: ...
    @staticmethod
    def available() -> list[str]: ...
    def name(self) -> str: ...
    def description(self) -> str: ...

class Precision(enum.Enum):
    float32 = 0
    tf32 = 1
    float16 = 2

def build_plan(
    source: bytes | str,
    device: Device,
    threads: int,
    optimize: bool,
    winograd: bool,
    data_folder: str | None,
    precision: Precision,
    shapes: list[dict[str, list[int]]],
    interruptible: bool,
    problems: list[tuple[int | None, str, str, str, bool]],
) -> tuple[bytes, list[str], list[Path]]: ...
def save_plan(plan: bytes, path: str, sources: Sequence[Path], /) -> None: ...
def write_file(content: bytes, path: str, replace: bool, sources: Sequence[Path]) -> None: ...
def model_files(model: str, data_folder: str, /) -> list[Path]: ...

class Type:
    @property
    def name(self) -> str: ...
    @property
    def item(self) -> Type: ...
    @property
    def key(self) -> Type: ...

class Container:
    def __init__(self, type: Type, items: list[Any], /) -> None: ...

class DeviceTensor:
    @staticmethod
    def empty(device: Device, type: str, shape: Sequence[int], /) -> DeviceTensor: ...
    @staticmethod
    def view(device: Device, type: str, shape: Sequence[int], address: int, /) -> DeviceTensor: ...
    def shape(self) -> list[int]: ...
    def type(self) -> str: ...
    def address(self) -> int: ...
    def download(self, stream: int, /) -> NDArray[Any]: ...
    def upload(self, array: NDArray[Any], stream: int, /) -> None: ...
    def export(self, owner: object, code: int, bits: int, card: int, /) -> Any: ...

class Imported:
    def __init__(self, capsule: object, /) -> None: ...
    def describe(
        self,
    ) -> tuple[int, list[int], list[int], tuple[int, int, int], tuple[int, int]]: ...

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
        isolate: bool,
        map_weights: bool,
        seed: int | None,
        flags: Sequence[Flag],
        interruptible: bool,
    ) -> None: ...
    def run(
        self,
        names: Sequence[str],
        inputs: Mapping[str, object],
        flags: Sequence[Flag],
        seconds: float | None,
        interruptible: bool,
        steps: list[tuple[str, str, str, int, int]] | None,
        on_card: tuple[dict[str, DeviceTensor], dict[str, DeviceTensor | None], int] | None = None,
    ) -> list[Any] | None: ...
    def info(self) -> dict[str, Any]: ...
    def warnings(self) -> list[str]: ...
    def worker_pid(self) -> int | None: ...
    def trim(self) -> None: ...
    def close(self) -> None: ...

def read_class_names(path: str) -> dict[int, str]: ...
def annotate(
    picture: str | bytes | NDArray[np.uint8],
    detections: Sequence[tuple[float, float, float, float, float, int, str]],
) -> NDArray[np.uint8]: ...

class Detector:
    def __init__(
        self,
        session: Session,
        confidence: float,
        iou: float,
        max_boxes: int,
        size: int,
        layout: str,
        names: Mapping[int, str],
        model_folder: str,
        /,
    ) -> None: ...
    def detect(
        self, picture: str | bytes | NDArray[np.uint8], interruptible: bool, /
    ) -> list[tuple[tuple[float, float, float, float], float, int, str]]: ...
    def layout(self) -> str: ...
    def names(self) -> dict[int, str]: ...
