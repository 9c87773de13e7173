"""ferrule's options, with the methods that ONNX Runtime's have."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import ferrule
from ferrule import _core, _providers
from ferrule._options import Precision

from ._devices import OrtEpDevice, OrtExecutionProviderDevicePolicy, get_ep_devices
from ._errors import refuse

Delegate = Callable[[list[OrtEpDevice], dict[str, str], dict[str, str], int], list[OrtEpDevice]]


class LoadFlag:
    """Copies of the options share it, so that it reaches their loads. A pickle has its value."""

    def __init__(self, raised: bool = False) -> None:
        self.flag = _core.Flag()
        self.flag.raised = raised

    def __reduce__(self) -> tuple[type["LoadFlag"], tuple[bool]]:
        return LoadFlag, (self.flag.raised,)


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(ferrule.SessionOptions):
    precision: Precision | None = None  # type: ignore[assignment]
    """None is FERRULE_PRECISION, or else as in ONNX Runtime: TF32 on CUDA, float32 elsewhere."""

    # Copies share these, so they are replaced and never changed.
    _axis_sizes: Mapping[str, int] = field(default_factory=dict, repr=False)
    _denotations: tuple[str, ...] = field(default=(), repr=False)
    _providers: tuple[tuple[str, Mapping[str, str]], ...] = field(default=(), repr=False)
    _policy: OrtExecutionProviderDevicePolicy | Delegate | None = field(default=None, repr=False)
    _load_cancelled: LoadFlag = field(default_factory=LoadFlag, repr=False)

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fixes the size of the inputs' axes that the model calls `name`."""
        self._axis_sizes = {**self._axis_sizes, name: operator.index(size)}

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """The axes stay dynamic, and the session warns of it."""
        self._denotations += (denotation,)

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        if name not in _providers.KINDS:
            raise RuntimeError(f"expected one of {', '.join(_providers.KINDS)}, got {name!r}")
        self._providers += ((name, dict(options)),)

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /
    ) -> None:
        for device in devices:
            self.add_provider(device.ep_name, {**device.ep_options, **options})

    def has_providers(self) -> bool:
        return bool(self._providers) or self._policy is not None

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        self._policy = OrtExecutionProviderDevicePolicy(policy)

    def set_provider_selection_policy_delegate(self, delegate: Delegate, /) -> None:
        self._policy = delegate

    def set_load_cancellation_flag(self, cancelled: bool, /) -> None:
        """While it is set, loads with these options stop and raise ModelLoadCanceled."""
        self._load_cancelled.flag.raised = bool(cancelled)

    def _load_flags(self) -> tuple[_core.Flag, ...]:
        return (self._load_cancelled.flag,)

    def add_initializer(self, name: str, value: object, /) -> NoReturn:
        refuse("way to replace a model's weights")

    def add_external_initializers(self, names: object, values: object, /) -> NoReturn:
        refuse("way to take weights from memory; keep them in a file beside the model")

    def add_external_initializers_from_files_in_memory(
        self, names: object, buffers: object, lengths: object, /
    ) -> NoReturn:
        refuse("way to take weights from memory; keep them in a file beside the model")

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        refuse(f"custom operators, such as those of {path}")


def providers_in(options: SessionOptions, model: str | bytes) -> _providers.Providers:
    """What the options prefer, for a session that is given no providers."""
    policy = options._policy
    if options._providers or policy is None:
        return options._providers
    if callable(policy):
        devices = get_ep_devices()
        metadata = ferrule.ModelInfo.read(model).custom_metadata_map
        chosen = policy(devices, metadata, {}, len(devices))
    elif policy in (policy.PREFER_GPU, policy.MAX_PERFORMANCE):
        chosen = get_ep_devices()[1:]
    else:
        chosen = []
    return [(device.ep_name, device.ep_options) for device in chosen]


class RunOptions(ferrule.RunOptions):
    __slots__ = ("_entries",)

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        refuse("LoRA adapters")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]
