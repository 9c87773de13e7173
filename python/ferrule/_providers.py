"""ONNX Runtime's providers as names for devices."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ferrule._device import Device
from ferrule._errors import DeviceUnavailable, InvalidArgument
from ferrule._options import Precision

ProviderOptions = Mapping[Any, Any]
Providers = Sequence[str | tuple[str, ProviderOptions]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
DIRECTML = "DmlExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
KINDS = {TENSORRT: "cuda", CUDA: "cuda", DIRECTML: "vulkan", CPU: "cpu"}  # In ONNX Runtime's order.

_STARTS_NONZERO = re.compile(r"\s*[+-]?0*[1-9]")


class Choice(NamedTuple):
    device: Device
    precision: Precision | None
    """None if the provider's options do not say."""
    passed_over: dict[str, str]
    """The providers that were preferred, and why each is not there."""


def kind_of(device_name: str) -> str:
    """Such as "cuda" for "cuda:1"."""
    return device_name.partition(":")[0]


def get_available_providers() -> list[str]:
    """The providers that a session can use on this machine, the best first."""
    kinds = {kind_of(name) for name in Device.available()}
    return [provider for provider, kind in KINDS.items() if kind in kinds]


def providers_of(device: Device) -> list[str]:
    return [each for each in (CUDA, DIRECTML) if KINDS[each] == kind_of(device.name)] + [CPU]


def paired(
    providers: Providers, options: Sequence[ProviderOptions] | None
) -> dict[str, dict[str, str]]:
    """Each provider's options, as text. Of two with one name, the first counts."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        pairs = [(each, {}) if isinstance(each, str) else each for each in providers]
        if pairs and options:
            pairs = [(name, given) for (name, _), given in zip(pairs, options, strict=True)]
        found: dict[str, dict[str, str]] = {}
        for name, settings in pairs:
            found.setdefault(name, {str(key): str(value) for key, value in settings.items()})
        if not isinstance(providers, str) and all(isinstance(name, str) for name in found):
            return found
    raise InvalidArgument(
        "providers: expected a list of names or (name, options) pairs, and in provider_options "
        f"a dict for each or nothing, got {providers!r:.80} and {options!r:.80}"
    )


def choose(providers: Mapping[str, Mapping[str, str]], isolate: bool = False) -> Choice:
    """The first provider that is there, else the CPU. No later one's driver is opened."""
    passed_over: dict[str, str] = {}
    for name, options in providers.items():
        if name not in KINDS:
            passed_over[name] = f"ferrule has devices only for {', '.join(KINDS)}"
            continue
        if name == CPU:
            break
        precision = _precision(name, options)
        try:
            return Choice(Device(_device_name(name, options), isolate), precision, passed_over)
        except DeviceUnavailable as error:
            passed_over[name] = str(error)
    return Choice(Device.cpu(), None, passed_over)


def _device_name(provider: str, options: Mapping[str, str]) -> str:
    number = options.get("device_id", "None")  # As PyTorch numbers its default device.
    if number == "None":
        return KINDS[provider]
    if not (number.isascii() and number.isdigit()):
        raise InvalidArgument(f"device_id: expected a number from 0, got {number!r:.80}")
    return f"{KINDS[provider]}:{int(number)}"


def _precision(provider: str, options: Mapping[str, str]) -> Precision | None:
    if provider == TENSORRT and not options:  # Only then does ONNX Runtime read its variables.
        setting = os.environ.get("ORT_TENSORRT_FP16_ENABLE", "")
        return "float16" if _STARTS_NONZERO.match(setting) else None
    if _is_on("trt_fp16_enable", options):
        return "float16"
    if "use_tf32" in options:
        return "tf32" if _is_on("use_tf32", options) else "float32"
    return None


def _is_on(key: str, options: Mapping[str, str]) -> bool:
    value = options.get(key, "0").lower()
    if value not in ("0", "1", "false", "true"):
        raise InvalidArgument(f"{key}: expected True, False, 1 or 0, got {options[key]!r:.80}")
    return value in ("1", "true")
