"""ONNX Runtime's descriptions of providers, devices and their memory."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from ferrule import _core, _providers


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


HOST_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)

_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "gpu": 1, "webgpu": 1, "cann": 3, "npu": 3, "dml": 4}


def get_ort_device_type(device_type: str) -> int:
    if device_type not in _DEVICE_TYPES:
        raise ValueError(f"device_type: expected one of {list(_DEVICE_TYPES)}, got {device_type!r}")
    return _DEVICE_TYPES[device_type]


@dataclass(frozen=True)
class OrtDevice:
    _type: int
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(get_ort_device_type(ort_device_name), device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return self._type


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    device_id: int
    vendor: str = ""
    vendor_id: int = 0
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    device: OrtHardwareDevice
    ep_options: Mapping[str, str]
    ep_vendor: str = "ferrule"
    ep_metadata: Mapping[str, str] = field(default_factory=dict)


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU, then each CUDA card, then each Vulkan one."""
    found = [OrtEpDevice(_providers.CPU, OrtHardwareDevice(OrtHardwareDeviceType.CPU, 0), {})]
    for provider, number in _core.offers():
        if provider in (_providers.CUDA, _providers.DIRECTML):
            card = OrtHardwareDevice(OrtHardwareDeviceType.GPU, int(number))
            found.append(OrtEpDevice(provider, card, {"device_id": number}))
    return found
