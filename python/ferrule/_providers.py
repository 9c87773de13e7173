"""ONNX Runtime's providers, as Python programs list them. The library chooses among them."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ferrule import _arguments, _core
from ferrule._device import Device
from ferrule._errors import InvalidArgument

ProviderOptions = Mapping[Any, Any]
Providers = Sequence[str | tuple[str, ProviderOptions]]
ProviderTable = dict[str, dict[str, str]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
DIRECTML = "DmlExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


class Choice(NamedTuple):
    native: _core.Choice
    device: Device
    providers: ProviderTable
    """Those in use, with their options."""


def get_all_providers() -> list[str]:
    return _core.all_providers()


def get_available_providers() -> list[str]:
    """The providers that a session can use on this machine, the best first."""
    return _core.available_providers()


def get_device() -> str:
    """What ONNX Runtime's package for this machine's best provider says."""
    available = get_available_providers()
    if CUDA in available:
        return "GPU"
    return "CPU-DML" if DIRECTML in available else "CPU"


def paired(providers: Providers, options: Sequence[ProviderOptions] | None) -> ProviderTable:
    """Each provider's options, as text. Of two with one name, the first counts."""
    with contextlib.suppress(TypeError, ValueError, AttributeError):
        pairs = [(each, {}) if isinstance(each, str) else each for each in providers]
        if pairs and options:
            pairs = [(name, given) for (name, _), given in zip(pairs, options, strict=True)]
        found: ProviderTable = {}
        for name, settings in pairs:
            found.setdefault(name.encode().decode(), _arguments.entries(settings))
        if not isinstance(providers, str):
            return found
    raise InvalidArgument(
        "providers: expected a list of names or (name, options) pairs, and in provider_options "
        f"a dict for each or nothing, got {providers!r:.80} and {options!r:.80}"
    )


def choose(asked: ProviderTable, policy: int, isolate: bool) -> Choice:
    """The first provider that is there, else the policy's, else the CPU."""
    native = _core.choose(list(asked.items()), policy, isolate)
    options: ProviderTable = asked | {CPU: {}}
    in_use = {name: options.get(name, {}) for name in native.in_use()}
    return Choice(native, Device._of(native.device(), isolate), in_use)


def standing_for(device: Device) -> Choice:
    native = _core.Choice(device._device)
    return Choice(native, device, {name: {} for name in native.in_use()})
