"""Small graphs, written as expressions: `op.Relu(real(8, 64) @ weight(64, 64))`.

Writing one costs nothing. Its arrays are drawn when it is built, from a fixed seed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from onnx import helper, numpy_helper

DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}
DOMAINS |= {"TRT": 1, "trt.plugins": 1}


class Value:
    def __add__(self, other: Any) -> Node:
        return op.Add(self, other)

    def __sub__(self, other: Any) -> Node:
        return op.Sub(self, other)

    def __mul__(self, other: Any) -> Node:
        return op.Mul(self, other)

    def __truediv__(self, other: Any) -> Node:
        return op.Div(self, other)

    def __matmul__(self, other: Any) -> Node:
        return op.MatMul(self, other)


@dataclass(eq=False)
class Tensor(Value):
    """An input of the model, or an initialiser."""

    shape: tuple[int, ...]
    dtype: str
    draw: Callable[[Generator], Any]
    is_fed: bool = True

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    def fixed(self) -> Tensor:
        return replace(self, is_fed=False)

    def array(self, rng: Generator) -> Any:
        values = np.asarray(self.draw(rng)).astype(self.dtype).reshape(self.shape)
        return values.astype(object) if self.dtype == "str" else values

    def type(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(element(self.dtype), self.shape)


@dataclass(eq=False)
class Map(Value):
    """An input that is a map to floats."""

    keys: Tensor

    def __str__(self) -> str:
        return f"map of {self.keys}"

    def type(self) -> onnx.TypeProto:
        floats = helper.make_tensor_type_proto(element("float32"), [])
        return helper.make_map_type_proto(element(self.keys.dtype), floats)


@dataclass(eq=False)
class Node(Value):
    """As a value, it is its first output."""

    operator: str  # With its domain.
    inputs: list[Value | None]
    outputs: int
    attributes: dict[str, Any]

    def __getitem__(self, place: int) -> Output:
        return Output(self, range(self.outputs)[place])


@dataclass(eq=False)
class Output(Value):
    node: Node
    place: int


@dataclass
class Body:
    """A subgraph. Its parameters give only their types, and it may read what is around it."""

    parameters: Sequence[Tensor]
    results: Sequence[Value]
    like: Tensor | None = None  # Gives the results' type, where it must be declared.


@dataclass
class Domain:
    """Each attribute is an operator. A plain number or list among its inputs is an initialiser."""

    prefix: str

    def __getattr__(self, name: str) -> Callable[..., Node]:
        def make(*inputs: Any, outputs: int = 1, **attributes: Any) -> Node:
            values = [x if isinstance(x, Value | None) else given(x).fixed() for x in inputs]
            return Node(self.prefix + name, values, outputs, attributes)

        return make

    def __getitem__(self, name: str) -> Callable[..., Node]:
        return self.__getattr__(name)


op = Domain("")
microsoft = Domain("com.microsoft.")
ml = Domain("ai.onnx.ml.")


def element(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "str" else dtype))


def given(values: Any, dtype: str | None = None) -> Tensor:
    """Python's floats are float32."""
    array = np.asarray(values, dtype)
    dtype = dtype or {"float64": "float32"}.get(array.dtype.name, array.dtype.name)
    return Tensor(array.shape, dtype, lambda _: array)


def real(*shape: int, dtype: str = "float32", spread: float = 1) -> Tensor:
    return Tensor(shape, dtype, lambda rng: spread * rng.standard_normal(shape, np.float32))


def between(low: float, high: float, *shape: int, dtype: str = "float32") -> Tensor:
    return Tensor(shape, dtype, lambda rng: rng.uniform(low, high, shape))


def below(limit: int, *shape: int, dtype: str = "int64") -> Tensor:
    return Tensor(shape, dtype, lambda rng: rng.integers(0, limit, shape))


def distinct(limit: int, *shape: int) -> Tensor:
    """Indices that do not repeat along the last axis, so that a scatter has one result."""
    rows = range(math.prod(shape[:-1]))
    return Tensor(shape, "int64", lambda rng: [rng.choice(limit, shape[-1], False) for _ in rows])


def mask(*shape: int, share: float = 0.5) -> Tensor:
    return Tensor(shape, "bool", lambda rng: rng.random(shape) < share)


def data(dtype: str, *shape: int) -> Tensor:
    """Ordinary values of any type."""
    if dtype == "bool":
        return mask(*shape)
    if dtype.startswith("float"):
        return real(*shape, dtype=dtype)
    low, high = max(np.iinfo(dtype).min, -1000), min(np.iinfo(dtype).max, 1000)
    return Tensor(shape, dtype, lambda rng: rng.integers(low, high + 1, shape))


def weight(*shape: int, dtype: str = "float32") -> Tensor:
    """Small enough that a product with it stays near 1."""
    return real(*shape, dtype=dtype, spread=0.05).fixed()


class Builder:
    """Turns expressions into a model and its feeds."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.fresh = (f"v{number}" for number in itertools.count())
        self.names: dict[Value, list[str]] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.feeds: dict[str, Any] = {}

    def model(self, root: Node, opset: int) -> onnx.ModelProto:
        graph = self.graph(Body([], [root[place] for place in range(root.outputs)]))
        graph.input.extend(self.inputs)
        graph.initializer.extend(self.weights)
        versions = {"": opset} | DOMAINS
        if root.operator == "ai.onnx.ml.TreeEnsemble":  # Its opset drops the other ensembles.
            versions["ai.onnx.ml"] = 5
        opsets = [helper.make_opsetid(*each) for each in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def graph(self, body: Body) -> onnx.GraphProto:
        self.names |= {each: [next(self.fresh)] for each in body.parameters}
        inputs = [helper.make_value_info(self.names[x][0], x.type()) for x in body.parameters]
        nodes: list[onnx.NodeProto] = []
        declared = body.like.type() if body.like else onnx.TypeProto()
        outputs = [helper.make_value_info(self.name(y, nodes), declared) for y in body.results]
        return helper.make_graph(nodes, next(self.fresh), inputs, outputs)

    def name(self, value: Value | None, nodes: list[onnx.NodeProto]) -> str:
        """Adds what the value needs, if it is new."""
        if value is None:
            return ""
        value, place = (value.node, value.place) if isinstance(value, Output) else (value, 0)
        if value not in self.names:
            self.names[value] = (
                self.add_node(value, nodes) if isinstance(value, Node) else [self.add_leaf(value)]
            )
        return self.names[value][place]

    def add_node(self, node: Node, nodes: list[onnx.NodeProto]) -> list[str]:
        domain, _, kind = node.operator.rpartition(".")
        inputs = [self.name(each, nodes) for each in node.inputs]
        outputs = [next(self.fresh) for _ in range(node.outputs)]
        attributes = {key: self.attribute(each) for key, each in node.attributes.items()}
        nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
        return outputs

    def attribute(self, value: Any) -> Any:
        """A tensor that is `fixed` stays a tensor, and another becomes a list."""
        if isinstance(value, Body):
            return self.graph(value)
        if isinstance(value, Tensor):
            array = value.array(self.rng)
            return array.ravel().tolist() if value.is_fed else numpy_helper.from_array(array)
        return value

    def add_leaf(self, leaf: Value) -> str:
        assert isinstance(leaf, Tensor | Map)
        name = next(self.fresh)
        if isinstance(leaf, Map):
            self.feeds[name] = {k: self.rng.random() for k in leaf.keys.array(self.rng).tolist()}
        elif leaf.is_fed:
            self.feeds[name] = leaf.array(self.rng)
        else:
            self.weights.append(numpy_helper.from_array(leaf.array(self.rng), name))
            return name
        self.inputs.append(helper.make_value_info(name, leaf.type()))
        return name


def first_input(value: Value | None) -> Tensor | Map | None:
    """The first thing fed that the value depends on."""
    if isinstance(value, Output):
        return first_input(value.node)
    if isinstance(value, Node):
        return next(filter(None, map(first_input, value.inputs)), None)
    return value if isinstance(value, Map) or (isinstance(value, Tensor) and value.is_fed) else None
