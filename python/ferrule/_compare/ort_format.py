"""The little of an `.ort` file that chooses the tolerance. That format is a FlatBuffer."""

import struct
from collections.abc import Iterator

from ferrule._compare.graph import ELEMENTS
from ferrule._compare.wire import Bytes

# The places of the fields, from ort.fbs.
_MODEL, _MODEL_GRAPH = 1, 7
_WEIGHTS, _VALUES, _NODES = 0, 1, 2
_WEIGHT_TYPE = 3
_VALUE_TYPE, _TYPE_KIND, _TYPE_DETAIL, _ELEMENT = 2, 1, 2, 0
_ATTRIBUTES, _ATTRIBUTE_NAME, _ATTRIBUTE_INT, _ATTRIBUTE_GRAPH = 10, 0, 4, 7
_TENSOR_KIND = 1


class OrtFile:
    """Answers as a `Graph` does. Raises ValueError for bytes of another format."""

    def __init__(self, data: Bytes) -> None:
        if data[4:8] != b"ORTM":
            raise ValueError("not an .ort file")
        self._data = data
        self._elements: set[int] = set()
        self._integers: set[tuple[bytes, int]] = set()
        try:
            for model in self._table(self._follow(0), _MODEL):
                for graph in self._table(model, _MODEL_GRAPH):
                    self._read(graph)
        except struct.error as error:
            raise ValueError("the file is cut short") from error

    def element_types(self) -> set[str]:
        return {ELEMENTS[number] for number in self._elements if number in ELEMENTS}

    def has_attribute(self, name: str, value: int) -> bool:
        return (name.encode(), value) in self._integers

    def _read(self, graph: int) -> None:
        self._elements |= {self._number(w, _WEIGHT_TYPE, "i") for w in self._list(graph, _WEIGHTS)}
        self._elements |= {
            self._number(tensor, _ELEMENT, "i")
            for value in self._list(graph, _VALUES)
            for declared in self._table(value, _VALUE_TYPE)
            if self._number(declared, _TYPE_KIND, "B") == _TENSOR_KIND
            for tensor in self._table(declared, _TYPE_DETAIL)
        }
        for node in self._list(graph, _NODES):
            for attribute in self._list(node, _ATTRIBUTES):
                for at in self._table(attribute, _ATTRIBUTE_NAME):
                    name = bytes(self._data[at + 4 : at + 4 + self._at(at, "I")])
                    self._integers.add((name, self._number(attribute, _ATTRIBUTE_INT, "q")))
                for body in self._table(attribute, _ATTRIBUTE_GRAPH):
                    self._read(body)

    def _at(self, at: int, kind: str) -> int:
        return int(struct.unpack_from(f"<{kind}", self._data, at)[0])

    def _follow(self, at: int) -> int:
        return at + self._at(at, "I")

    def _field(self, table: int, field: int) -> int:
        """Where it is, or 0 if the table lacks it."""
        layout, entry = table - self._at(table, "i"), 4 + 2 * field
        offset = self._at(layout + entry, "H") if entry < self._at(layout, "H") else 0
        return offset and table + offset

    def _number(self, table: int, field: int, kind: str) -> int:
        at = self._field(table, field)
        return at and self._at(at, kind)

    def _table(self, table: int, field: int) -> Iterator[int]:
        """What the field points to, if it is there."""
        if at := self._field(table, field):
            yield self._follow(at)

    def _list(self, table: int, field: int) -> Iterator[int]:
        for start in self._table(table, field):
            for index in range(self._at(start, "I")):
                yield self._follow(start + 4 + 4 * index)
