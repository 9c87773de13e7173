"""A model's inputs and outputs, as clients see them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._errors import InvalidModel
from ferrule._model import ModelInfo, NodeArg
from ferrule._serve import tensors
from ferrule._serve.messages import FORMATS, Message
from ferrule._serve.refusal import Refusal, quoted
from ferrule._values import Array

Labels = Mapping[str, Sequence[str]]
"""Class names, by the `label_filename` that has them."""


@dataclass
class Port:
    """An input or an output. In a shape, -1 stands for any size."""

    name: str
    datatype: str
    shape: list[int]
    optional: bool = False
    reshape: list[int] | None = None
    """The model's shape, where a configuration gives clients another."""
    format: str = FORMATS[0]
    labels: Sequence[str] = ()

    def to_model(self, array: Array) -> Array:
        if (came := tensors.datatype_of(array)) != self.datatype:
            raise Refusal(f'input "{self.name}": expected {self.datatype}, got {came}')
        return array if self.reshape is None else self._reshaped(array, self.shape, self.reshape)

    def to_client(self, array: Array) -> Array:
        return array if self.reshape is None else self._reshaped(array, self.reshape, self.shape)

    def _reshaped(self, array: Array, old: list[int], new: list[int]) -> Array:
        pairs = list(zip(old, array.shape, strict=False))
        if array.ndim != len(old) or any(wanted not in (-1, size) for wanted, size in pairs):
            raise Refusal(f'"{self.name}": expected the shape {old}, got {list(array.shape)}')
        open_sizes = (size for wanted, size in pairs if wanted == -1)
        return array.reshape([next(open_sizes, -1) if size == -1 else size for size in new])


class Signature:
    def __init__(self, info: ModelInfo, config: Message, labels: Labels) -> None:
        self.inputs, self.outputs = _ports(info.inputs), _ports(info.outputs)
        self.left_out = [arg for arg in info.inputs + info.outputs if not _port(arg)]
        """Those of a type that the protocol lacks."""
        self.has_batch_axis = config.max_batch_size > 0
        for entry in config.input:
            self._configured(self.inputs, entry).format = dict(enumerate(FORMATS))[entry.format]
        for entry in config.output:
            self._configured(self.outputs, entry).labels = labels.get(entry.label_filename, ())
        if config.output:
            self.outputs = {entry.name: self.outputs[entry.name] for entry in config.output}

    def feeds(self, inputs: Iterable[tuple[str, Array]]) -> dict[str, Array]:
        """The run checks the shapes, and that none is missing."""
        feeds: dict[str, Array] = {}
        for name, array in inputs:
            if name in feeds:
                raise Refusal(f"input {quoted(name)} is given twice")
            feeds[name] = _named(self.inputs, "input", name).to_model(array)
        return feeds

    def output(self, name: str) -> Port:
        return _named(self.outputs, "output", name)

    def classes(self, port: Port, scores: Array, count: int) -> Array:
        """Triton's classification extension: the best as "score:index" or "score:index:label"."""
        if port.datatype in ("BYTES", "BOOL"):
            raise Refusal(f'output "{port.name}": classes need numbers, and it is {port.datatype}')
        batch = scores.shape[:1] if self.has_batch_axis else ()
        rows = scores.reshape(*batch, np.prod(scores.shape[len(batch) :], dtype=int))
        order = np.argsort(-rows.astype(np.float64), kind="stable")[..., :count]
        best = np.take_along_axis(rows, order, -1)
        texts = [
            ":".join([str(score), str(index), *port.labels[index : index + 1]])
            for score, index in zip(best.flat, order.ravel().tolist(), strict=True)
        ]
        return np.array(texts, object).reshape(order.shape)

    def metadata(self) -> dict[str, Any]:
        return {
            side: [
                {"name": p.name, "datatype": p.datatype, "shape": p.shape} for p in ports.values()
            ]
            for side, ports in (("inputs", self.inputs), ("outputs", self.outputs))
        }

    def config(self) -> dict[str, Any]:
        def entry(port: Port) -> dict[str, Any]:
            dims = port.shape[1:] if self.has_batch_axis else port.shape
            return {
                "name": port.name,
                "data_type": tensors.config_name(port.datatype),
                "dims": dims,
            }

        return {
            "input": [
                entry(port) | {"format": port.format, "optional": port.optional}
                for port in self.inputs.values()
            ],
            "output": [entry(port) for port in self.outputs.values()],
        }

    def _configured(self, ports: Mapping[str, Port], entry: Message) -> Port:
        if entry.name not in ports:
            raise InvalidModel(f'its configuration has "{entry.name}", but it has {list(ports)}')
        port, batch = ports[entry.name], [-1] * self.has_batch_axis
        if entry.dims:
            port.shape = [*batch, *entry.dims]
        if entry.HasField("reshape"):
            port.reshape = [*batch, *entry.reshape.shape]
            counts = {abs(np.prod(shape, dtype=float)) for shape in (port.shape, port.reshape)}
            if len(counts) > 1 or port.shape.count(-1) != port.reshape.count(-1):
                raise InvalidModel(f'"{port.name}" cannot go from {port.shape} to {port.reshape}')
        return port


def _port(arg: NodeArg) -> Port | None:
    optional = arg.type.startswith("optional(")
    datatype = tensors.datatype_for(arg.type[len("optional(") : -1] if optional else arg.type)
    shape = [size if isinstance(size, int) else -1 for size in arg.shape]
    return Port(arg.name, datatype, shape, optional) if datatype else None


def _ports(args: Iterable[NodeArg]) -> dict[str, Port]:
    return {port.name: port for port in map(_port, args) if port}


def _named(ports: Mapping[str, Port], kind: str, name: str) -> Port:
    if name not in ports:
        raise Refusal(f"there is no {kind} {quoted(name)}: the model's are {', '.join(ports)}")
    return ports[name]
