"""An ONNX model's nodes, and smaller models that are cut out of it."""

import copy
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._compare.wire import Bytes, Message, encode

Values = dict[str, Any]
"""Tensors and containers by name, as a session takes and gives them."""

# The numbers of the fields, from onnx.proto.
_MODEL_GRAPH, _MODEL_FUNCTION = 7, 25
_FUNCTION_NAME, _FUNCTION_NODE, _FUNCTION_DOMAIN = 1, 7, 10
_NODE, _GRAPH_NAME, _WEIGHT, _INPUT, _OUTPUT, _SPARSE_WEIGHT = 1, 2, 5, 11, 12, 15
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_OPERATOR, _ATTRIBUTE, _NODE_DOMAIN = 1, 2, 3, 4, 5, 7
_ATTRIBUTE_NAME, _ATTRIBUTE_INT, _ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH = 1, 3, 5, 6
_ATTRIBUTE_INTS, _ATTRIBUTE_TEXTS = 8, 9
_WEIGHT_TYPE, _WEIGHT_NAME, _EXTERNAL, _SPARSE_VALUES = 2, 8, 13, 1
_KEY, _TEXT = 1, 2
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TENSOR, _SEQUENCE, _MAP, _OPTIONAL = 1, 4, 5, 9
_ELEMENT, _SHAPE, _MAP_VALUE = 1, 2, 2
_AXIS, _AXIS_SIZE, _AXIS_NAME = 1, 1, 2

ELEMENTS = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
}
"""NumPy's name for each of ONNX's element types."""
ELEMENT_NUMBERS = {name: number for number, name in ELEMENTS.items()}


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    operator: str
    """With its domain, unless that is ONNX's own."""
    inputs: list[str]
    """Those that its bodies read come last."""
    outputs: list[str]
    attributes: dict[str, Message]
    inside: list["Node"]
    """The nodes of its bodies or of its function, at any depth."""
    message: Message

    def integer(self, attribute: str, fallback: int) -> int:
        found = self.attributes.get(attribute)
        return found.number(_ATTRIBUTE_INT) if found else fallback

    def labels(self) -> list[int | str]:
        """A classifier's, in the order of its scores."""
        labels: list[int | str] = []
        for name, attribute in self.attributes.items():
            if name.startswith("classlabels_"):
                labels += attribute.numbers(_ATTRIBUTE_INTS) or attribute.texts(_ATTRIBUTE_TEXTS)
        return labels


class Graph:
    """The main graph of a model. Raises ValueError for bytes that are no ONNX model."""

    def __init__(self, model: Bytes, folder: str | None = None) -> None:
        self.folder = folder
        """Where the external weights of its cuts are."""
        self._model = Message(model)
        if not self._model.has(_MODEL_GRAPH):
            raise ValueError("it has no graph")
        self._functions = {
            _operator(each.text(_FUNCTION_DOMAIN), each.text(_FUNCTION_NAME)): each
            for each in self._model.messages(_MODEL_FUNCTION)
        }
        self._weights: dict[str, tuple[int, Message]] = {}
        self._read(self._model.message(_MODEL_GRAPH), [])

    def branch(self, node: Node, condition: bool) -> "Graph":
        """The body that an If runs. What it reads from outside must be known, or be a constant."""
        body = node.attributes["then_branch" if condition else "else_branch"]
        constants = [each for each in self.nodes if each.operator == "Constant"]
        branch = copy.copy(self)
        branch._read(body.message(_ATTRIBUTE_GRAPH), constants)
        return branch

    @property
    def inputs(self) -> Collection[str]:
        return self._inputs.keys()

    @property
    def outputs(self) -> list[str]:
        return [each.text(_VALUE_NAME) for each in self._outputs]

    def _read(self, graph: Message, constants: list[Node]) -> None:
        self._inputs = {each.text(_VALUE_NAME): each for each in graph.messages(_INPUT)}
        self._outputs = graph.messages(_OUTPUT)
        self._weights = self._weights | dict(_weights_of(graph))
        self.nodes = constants + [self._node(each, ()) for each in graph.messages(_NODE)]
        self.producers = {name: node for node in self.nodes for name in node.outputs}

    def follow_links(self) -> None:
        """Names the files of external weights by their real paths. ONNX Runtime follows a link out
        of a folder, as in Hugging Face's cache, only for a model that is a file. So call this only
        for a model that the engines have accepted."""
        if not self.folder:
            return
        external = {
            name: {each.text(_KEY): each.text(_TEXT) for each in weight.messages(_EXTERNAL)}
            for name, (field, weight) in self._weights.items()
            if field == _WEIGHT and weight.has(_EXTERNAL)
        }
        paths = {
            name: os.path.join(self.folder, entries.get("location", ""))
            for name, entries in external.items()
        }
        if not any(map(os.path.islink, paths.values())):
            return
        paths = {name: os.path.realpath(path) for name, path in paths.items()}
        self.folder = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
        for name, entries in external.items():
            entries["location"] = os.path.relpath(paths[name], self.folder)
            pairs = (encode(_KEY, key) + encode(_TEXT, text) for key, text in entries.items())
            fields = b"".join(encode(_EXTERNAL, pair) for pair in pairs)
            self._weights[name] = (
                _WEIGHT,
                Message(self._weights[name][1].without(_EXTERNAL) + fields),
            )

    def all_nodes(self) -> list[Node]:
        return [each for node in self.nodes for each in (node, *node.inside)]

    def has_attribute(self, name: str, value: int) -> bool:
        return any(name in n.attributes and n.integer(name, 0) == value for n in self.all_nodes())

    def element_types(self) -> set[str]:
        """Those of the inputs, outputs, weights, constants and casts."""
        numbers = {weight.number(_WEIGHT_TYPE) for _, weight in self._weights.values()}
        for value in (*self._inputs.values(), *self._outputs):
            numbers.add(_tensor_type(value).number(_ELEMENT))
        for node in self.all_nodes():
            if node.operator == "Cast":
                numbers.add(node.integer("to", 0))
            elif constant := node.attributes.get("value"):
                numbers.add(constant.message(_ATTRIBUTE_TENSOR).number(_WEIGHT_TYPE))
        return {ELEMENTS[number] for number in numbers if number in ELEMENTS}

    def declared_shape(self, name: str) -> list[int | str | None] | None:
        """That of an input, or of its items. None if its rank is open."""
        tensor = _tensor_type(self._inputs[name])
        if not tensor.has(_SHAPE):
            return None
        return [
            size if (size := axis.number(_AXIS_SIZE, -1)) >= 0 else axis.text(_AXIS_NAME) or None
            for axis in tensor.message(_SHAPE).messages(_AXIS)
        ]

    def needed_for(self, wanted: Iterable[str], known: Collection[str] = ()) -> list[Node]:
        """The nodes that compute `wanted` from the values `known`, each after those it reads."""
        stack = [self.producers[name] for name in wanted if name in self.producers]
        found = set(stack)
        while stack:
            for node in self._sources(stack.pop(), known):
                if node not in found:
                    found.add(node)
                    stack.append(node)
        ordered: dict[Node, None] = {}  # As in the file, which may not be sorted.
        entered: set[Node] = set()
        stack = [node for node in reversed(self.nodes) if node in found]
        while stack:
            if stack[-1] in entered:
                ordered.setdefault(stack.pop())
            else:
                entered.add(stack[-1])
                stack += [each for each in self._sources(stack[-1], known) if each not in entered]
        return list(ordered)

    def cut(self, wanted: Iterable[str], known: Mapping[str, Any]) -> tuple[bytes, Values]:
        """A model whose outputs are `wanted`, and its feeds.

        Its nodes read the `known` values, also one that is wanted and so is computed as well.
        """

        def computed(name: str) -> str:
            return f"{name}/computed" if name in known and name in self.producers else name

        wanted = list(wanted)
        nodes = self.needed_for(wanted, known)
        fields = [encode(_GRAPH_NAME, "cut")]
        for node in nodes:
            outputs = (encode(_NODE_OUTPUT, computed(n)) for n in node.message.texts(_NODE_OUTPUT))
            fields.append(encode(_NODE, node.message.without(_NODE_OUTPUT) + b"".join(outputs)))
        read = [name for node in nodes for name in node.inputs]
        feeds = {}
        for name in dict.fromkeys(read + [name for name in wanted if name not in self.producers]):
            if name in self._inputs:
                fields.append(encode(_INPUT, self._inputs[name].data))
            elif name in known:
                declared = encode(_VALUE_NAME, name) + encode(_VALUE_TYPE, _type_of(known[name]))
                fields.append(encode(_INPUT, declared))
            if name in self._weights:
                field, weight = self._weights[name]
                fields.append(encode(field, weight.data))
            if name in known:
                feeds[name] = known[name]
        fields += [encode(_OUTPUT, encode(_VALUE_NAME, computed(name))) for name in wanted]
        return self._model.without(_MODEL_GRAPH) + encode(_MODEL_GRAPH, b"".join(fields)), feeds

    def _sources(self, node: Node, known: Collection[str]) -> list[Node]:
        names = (name for name in node.inputs if name not in known)
        return [self.producers[name] for name in names if name in self.producers]

    def _node(self, message: Message, callers: tuple[str, ...]) -> Node:
        operator = _operator(message.text(_NODE_DOMAIN), message.text(_NODE_OPERATOR))
        attributes = {each.text(_ATTRIBUTE_NAME): each for each in message.messages(_ATTRIBUTE)}
        inputs = [name for name in message.texts(_NODE_INPUT) if name]
        outputs = [name for name in message.texts(_NODE_OUTPUT) if name]
        children = []
        for attribute in attributes.values():
            for body in attribute.messages(_ATTRIBUTE_GRAPH):
                nodes = [self._node(each, callers) for each in body.messages(_NODE)]
                own = {name for node in nodes for name in node.outputs}
                own |= {each.text(_VALUE_NAME) for each in body.messages(_INPUT)}
                own |= {name for name, _ in _weights_of(body)}
                read = [name for node in nodes for name in node.inputs]
                read += [each.text(_VALUE_NAME) for each in body.messages(_OUTPUT)]
                inputs += [name for name in dict.fromkeys(read) if name not in own]
                children += nodes
        if operator in self._functions and operator not in callers:
            called = self._functions[operator].messages(_FUNCTION_NODE)
            children += [self._node(each, (*callers, operator)) for each in called]
        inside = [each for child in children for each in (child, *child.inside)]
        name = message.text(_NODE_NAME) or "".join(outputs[:1])
        return Node(name, operator, inputs, outputs, attributes, inside, message)


def _operator(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def _weights_of(graph: Message) -> Iterator[tuple[str, tuple[int, Message]]]:
    for weight in graph.messages(_WEIGHT):
        yield weight.text(_WEIGHT_NAME), (_WEIGHT, weight)
    for weight in graph.messages(_SPARSE_WEIGHT):
        yield weight.message(_SPARSE_VALUES).text(_WEIGHT_NAME), (_SPARSE_WEIGHT, weight)


def _tensor_type(value: Message) -> Message:
    """That of a value, or of its items."""
    declared = value.message(_VALUE_TYPE)
    while containers := [each for each in (_SEQUENCE, _OPTIONAL) if declared.has(each)]:
        declared = declared.message(containers[0]).message(_ELEMENT)
    return declared.message(_TENSOR)


def _type_of(value: object, shaped: bool = True) -> bytes:
    if isinstance(value, list):
        item = value[0] if value else np.float32(0)
        return encode(_SEQUENCE, encode(_ELEMENT, _type_of(item, shaped=False)))
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        key_type = ELEMENT_NUMBERS["object" if isinstance(key, str) else "int64"]
        item_type = _type_of(np.float32(item) if isinstance(item, float) else item, shaped=False)
        return encode(_MAP, encode(_ELEMENT, key_type) + encode(_MAP_VALUE, item_type))
    array = np.asarray(value)
    element = encode(_ELEMENT, ELEMENT_NUMBERS.get(array.dtype.name, ELEMENT_NUMBERS["object"]))
    axes = b"".join(encode(_AXIS, encode(_AXIS_SIZE, size)) for size in array.shape)
    return encode(_TENSOR, element + (encode(_SHAPE, axes) if shaped else b""))
