"""IOBinding: a run's inputs and outputs, given ahead of it."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ferrule._device_tensor import DeviceTensor
from ferrule._ep_devices import get_ort_device_type
from ferrule._errors import InvalidArgument
from ferrule._options import RunOptions
from ferrule._ort_value import ElementType, OrtValue, _as_runtime_error, _is_cuda, contents
from ferrule._staging import Staging
from ferrule._values import Array, is_writable

if TYPE_CHECKING:
    from ferrule._base_session import BaseSession


def _is_on_card(value: object) -> TypeGuard[OrtValue]:
    return isinstance(value, OrtValue) and value.device_name() == "cuda"


class IOBinding:
    """For one thread at a time.

    As in ONNX Runtime, a session on a GPU copies the host's inputs when they are bound. Others are
    read when the run starts.
    """

    def __init__(self, session: "BaseSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}  # None where each run makes the output.
        self._cards: dict[str, int] = {}  # For those that are to be made on one.
        self._made: dict[str, OrtValue] = {}
        self._staging: Staging | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if not isinstance(arr_on_cpu, np.ndarray):
            raise RuntimeError(f"expected a NumPy array, got {type(arr_on_cpu).__name__}")
        self._bind_input(name, arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        value = OrtValue._at_address(device_type, device_id, element_type, shape, buffer_ptr)
        self._bind_input(name, value)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes the output anew."""
        get_ort_device_type(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
            if _is_cuda(device_type):
                self._cards[name] = device_id
        elif element_type is None or shape is None:
            raise ValueError("expected element_type and shape beside buffer_ptr")
        else:
            value = OrtValue._at_address(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue if ortvalue.is_tensor() else None)

    def synchronize_inputs(self) -> None:
        """Waits for the whole CUDA card, since the caller may use its tensors on any stream."""
        with _as_runtime_error():
            self._session._sess.device.synchronize()

    synchronize_outputs = synchronize_inputs

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        nothing = OrtValue(None, "undefined")
        return [target or self._made.get(name, nothing) for name, target in self._targets.items()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        if any(not target and name not in self._made for name, target in self._targets.items()):
            raise RuntimeError("there are no outputs before run_with_iobinding")
        return [
            value.numpy() if value.device_name() == "cuda" else copy.deepcopy(value._content)
            for value in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._cards, self._made = {}, {}, {}

    def _bind_input(self, name: str, value: Array | OrtValue) -> None:
        if name not in self._session._sess.input_types:
            names = [each.name for each in self._session.get_modelmeta().inputs]
            raise RuntimeError(f"the model has no input {name!r} to bind; its inputs are {names}")
        content = value._content if isinstance(value, OrtValue) else value
        is_for_gpu = self._session._sess.device.name != "cpu"
        is_on_host = not isinstance(value, OrtValue) or value.device_name() == "cpu"
        is_copied = is_for_gpu and is_on_host and isinstance(content, np.ndarray)
        self._inputs[name] = self._copy(name, content) if is_copied else value

    def _copy(self, name: str, array: Array) -> Array | DeviceTensor:
        engine = self._session._sess
        if self._staging is None or self._staging.engine is not engine:
            self._staging = Staging(engine)
        with _as_runtime_error():
            return self._staging.copy(name, array)

    def _bind_output(self, name: str, target: OrtValue | None) -> None:
        self._targets[name] = target
        self._cards.pop(name, None)
        self._made.pop(name, None)

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound")
        own_card = self._session._sess.device.name
        reads_card = any(map(_is_on_card, self._inputs.values()))
        on_card = {
            name: target._content if target else None
            for name, target in self._targets.items()
            if _is_on_card(target) or f"cuda:{self._cards.get(name)}" == own_card
        }
        out = {
            name: target._content
            for name, target in self._targets.items()
            if own_card == "cpu" and not reads_card and target and is_writable(target._content)
        }
        feeds = contents({name: value for name, value in self._inputs.items() if value is not None})
        outputs = self._session._run(
            list(self._targets), feeds, targets=on_card, out=out or None, options=run_options
        )
        for (name, target), output in zip(self._targets.items(), outputs, strict=True):
            if target is not None:
                target._receive(name, output)
            elif name in self._cards and name not in on_card:
                self._made[name] = OrtValue.ortvalue_from_numpy(output, "cuda", self._cards[name])
            else:
                self._made[name] = self._session._wrapped(name, output)
