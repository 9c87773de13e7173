"""ONNX Runtime's functions about the whole process."""

import operator

from ferrule import _core

API_VERSION = "1.32.0"  # The release that this package follows, as in the stand-in's metadata.

_global_threads = 0
_seed: int | None = None


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"ferrule {_core.version()}, standing in for ONNX Runtime {API_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    print("Devices:", ", ".join(_core.Device.available()))


def has_collective_ops() -> bool:
    return False


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """The most threads for a run of a session whose `use_per_session_threads` is off."""
    global _global_threads
    _global_threads = max(operator.index(intra_op_num_threads), 0)


def threads() -> int:
    return _global_threads


def set_seed(seed: int, /) -> None:
    """For the unseeded random operators of the sessions that are loaded from now on."""
    global _seed
    _seed = operator.index(seed) % 2**64


def seed() -> int | None:
    return _seed


def enable_telemetry_events() -> None:
    """ferrule has no telemetry."""


def disable_telemetry_events() -> None:
    """ferrule has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """ferrule needs only the driver."""


class OrtArenaCfg:
    """ferrule sizes its own memory."""

    def __init__(self, *settings: object) -> None: ...


def create_and_register_allocator(memory_info: object, arena: object, /) -> None:
    """ferrule sizes its own memory."""


def create_and_register_allocator_v2(
    provider: str, memory_info: object, options: object, arena: object, /
) -> None:
    """ferrule sizes its own memory."""
