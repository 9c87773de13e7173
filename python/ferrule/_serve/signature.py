"""A model's inputs and outputs, as clients see them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._errors import InvalidModel
from ferrule._model import ModelInfo, NodeArg
from ferrule._serve import tensors
from ferrule._serve.messages import DATA_TYPES, FORMATS, Message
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
    """The model's shape, where a configuration has given clients `shape`."""
    format: str = FORMATS[0]
    labels: Sequence[str] = ()

    def to_model(self, array: Array) -> Array:
        if (came := tensors.datatype_of(array)) != self.datatype:
            raise Refusal(f'input "{self.name}": expected {self.datatype}, got {came}')
        return array if self.reshape is None else self._reshaped(array, self.shape, self.reshape)

    def to_client(self, array: Array) -> Array:
        return array if self.reshape is None else self._reshaped(array, self.reshape, self.shape)

    def _reshaped(self, array: Array, old: list[int], new: list[int]) -> Array:
        if not _fits(old, array.shape):
            raise Refusal(f'"{self.name}": expected the shape {old}, got {list(array.shape)}')
        open_sizes = (size for wanted, size in zip(old, array.shape, strict=True) if wanted == -1)
        return array.reshape([next(open_sizes, -1) if size == -1 else size for size in new])


class Signature:
    def __init__(self, info: ModelInfo, config: Message, labels: Labels) -> None:
        self.inputs, self.outputs = _ports(info.inputs), _ports(info.outputs)
        self.left_out = [arg for arg in info.inputs + info.outputs if not _port(arg)]
        """Those of a type that the protocol lacks."""
        self.has_batch_axis = config.max_batch_size > 0
        """As the configuration has it."""
        for entry in config.input:
            port = self._configured(self.inputs, entry)
            if entry.format not in range(len(FORMATS)):
                raise InvalidModel(f'"{port.name}": expected a format among {", ".join(FORMATS)}')
            port.format = FORMATS[entry.format]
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
        has_rows = self.has_batch_axis or (len(port.shape) > 1 and port.shape[0] == -1)
        batch = scores.shape[:1] if has_rows else ()
        rows = scores.reshape(*batch, math.prod(scores.shape[len(batch) :]))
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

    def config(self, has_batch_axis: bool) -> dict[str, Any]:
        def entry(port: Port) -> dict[str, Any]:
            dims = port.shape[1:] if has_batch_axis else port.shape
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
        if entry.data_type not in (0, DATA_TYPES.index(tensors.config_name(port.datatype))):
            raise InvalidModel(f'"{port.name}" is {port.datatype}, but has another data_type')
        if not entry.dims:
            return port
        outer = [*batch, *entry.dims]
        inner = [*batch, *entry.reshape.shape] if entry.HasField("reshape") else outer
        counts = {abs(math.prod(shape)) for shape in (inner, outer)}
        if len(counts) > 1 or inner.count(-1) != outer.count(-1):
            raise InvalidModel(f'"{port.name}" cannot be reshaped from {outer} to {inner}')
        if port.shape and not _fits(port.shape, inner):  # Its rank may be open.
            raise InvalidModel(
                f'"{port.name}" has the shape {port.shape}, but is configured as {inner}'
            )
        port.shape, port.reshape = outer, inner
        return port


def _fits(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(
        -1 in sizes or len(set(sizes)) == 1 for sizes in zip(a, b, strict=True)
    )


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
