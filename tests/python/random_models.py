"""The cases of the differential test: a node, a graph of drawn nodes, or a graph of patterns."""

import itertools
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from draw import Draw, Unfit, schema_of
from graph_builder import Builder
from graph_pieces import PIECES
from recipes import RECIPES, element
from single_node import MICROSOFT, ML, Node, i64


def names(text):
    return text.split()


# These round nothing.
EXACT = names(
    "Abs Cast CastLike Ceil CenterCropPad Clip Compress Concat DepthToSpace Dropout Expand Flatten"
    " Floor Gather GatherElements GatherND GlobalMaxPool Identity Max MaxPool Min Neg Pad ReduceMax"
    " ReduceMin Relu Reshape ReverseSequence Round Sign Slice SpaceToDepth Split Squeeze Tile TopK"
    " Transpose Trilu Unique Unsqueeze Where"
)
# These do not magnify a small error in their input, so they may follow one that rounds.
STEADY = names(
    "Abs Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose DepthToSpace Dropout"
    " Einsum Elu Erf Expand Flatten Gather GatherElements GatherND Gelu Gemm GlobalAveragePool"
    " GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization"
    " LeakyRelu LogSoftmax MatMul Max Mean Min Mul Neg PRelu Pad ReduceMax ReduceMean ReduceSum"
    " Relu Reshape Resize Shape Sigmoid Size Slice Softmax Split Squeeze Sub Sum Tanh Tile"
    " Transpose Unsqueeze"
)
# Operators with many paths, or that passes rewrite, are drawn more often.
FAVOURITES = names(
    "Add AveragePool Concat Conv Conv ConvTranspose Einsum Gather Gemm MatMul MaxPool Mul Pad Relu"
    " Reshape Resize Slice Split Transpose"
)
OPERATORS = [*RECIPES, *FAVOURITES * 3]


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: dict
    title: str
    node: Node | None = None  # If it is the only one.
    scale: float = 1  # Of the values between its nodes.
    rounding: tuple = ()  # The float types in which it may round.


def draw_node(d):
    """It takes one of the earlier results, unless nothing is found that can."""
    for attempt in itertools.count():
        operator = d.choice(OPERATORS)
        d.given = d.one_of(*d.earlier[-1:] * 3, *d.earlier) if d.earlier and attempt < 50 else None
        is_standard = schema_of(operator, 28) is not None
        if is_standard and schema_of(operator, d.opset) is None:
            continue
        try:
            d.begin(operator)
            return RECIPES[operator](d)
        except Unfit:
            continue


def tensors_in(values):
    return [x for value in values for x in (value if isinstance(value, list) else [value])]


class Writer:
    """Writes nodes as a model, in one of the many ways in which exporters do. An operand that is
    the very array that an earlier node took or gave is the same value in the graph."""

    def __init__(self, d):
        self.d = d
        self.graph = helper.make_graph([], "drawn", [], [])
        self.feeds, self.names, self.arrays = {}, {}, {}
        self.form = d.one_of("static", "static", "dynamic", "dynamic", "mixed", "rankless")
        self.constants = d.one_of(0, 0.5, 1, 1)
        self.is_sloppy = d.chance(0.3)
        self.count = 0

    def slips(self):
        return self.is_sloppy and self.d.chance(0.15)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def bind(self, array, name):
        self.names[id(array)], self.arrays[name] = name, array
        return name

    def emit(self, operator, *inputs, **attributes):
        output = self.name()
        self.graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def declared(self, name, array, form):
        d = self.d
        if isinstance(array, list):
            return helper.make_tensor_sequence_value_info(name, element(array[0].dtype), None)
        form = d.one_of("static", "dynamic", "rankless", "some") if form == "mixed" else form
        shape = list(array.shape)
        for axis in range(array.ndim):
            if form == "dynamic" or (form == "some" and d.chance()):
                shape[axis] = (
                    d.one_of(-1, "n") if self.slips() else d.one_of(None, f"{name}_{axis}")
                )
            elif form == "wrong":
                shape[axis] += d.randint(0, 1)
        shape = None if form == "rankless" else shape
        return helper.make_tensor_value_info(name, element(array.dtype), shape)

    def fed(self, array):
        name = self.name()
        self.graph.input.append(self.declared(name, array, self.form))
        self.feeds[name] = array
        return name

    def constant(self, array):
        name = self.name()
        tensor = numpy_helper.from_array(array, name)
        if array.dtype.kind != "O" and self.slips():
            tensor = helper.make_tensor(name, tensor.data_type, array.shape, array.ravel())
        if self.d.chance(0.2) and (self.d.opset >= 9 or array.dtype.kind == "f"):
            return self.emit("Constant", value=tensor)
        self.graph.initializer.append(tensor)
        if self.slips():
            self.graph.input.append(self.declared(name, array, "static"))
        return name

    def from_shapes(self, sizes):
        """A list of integers, computed from the sizes of the tensors so far."""
        axes = [
            (name, axis, size)
            for name, x in self.arrays.items()
            for axis, size in enumerate(getattr(x, "shape", ()))
        ]
        parts = []
        for wanted in sizes.tolist():
            near = [each for each in axes if each[2] == wanted]
            near = near or [each for each in axes if abs(each[2] - wanted) < 3 and self.d.chance()]
            if not near:
                parts.append(self.constant(i64([wanted])))
                continue
            name, axis, size = self.d.choice(near)
            part = self.emit("Gather", self.emit("Shape", name), self.constant(i64([axis])))
            if size != wanted:
                part = self.emit("Add", part, self.constant(i64([wanted - size])))
            parts.append(part)
        return self.emit("Concat", *parts, axis=0)

    def operand(self, array):
        if id(array) in self.names:
            return self.names[id(array)]
        if isinstance(array, list):
            return self.bind(array, self.fed(array))
        is_list = array.dtype == np.int64 and array.ndim == 1 and 0 < array.size <= 8
        if is_list and self.arrays and self.d.chance(0.25):
            return self.bind(array, self.from_shapes(array))
        is_constant = self.d.chance(self.constants if self.arrays else 0.1)
        return self.bind(array, self.constant(array) if is_constant else self.fed(array))

    def add(self, node, results=None):
        """Returns the names of the outputs."""
        inputs = [name and self.operand(node.feeds[name]) for name in node.names]
        outputs = [name and self.name() for name in node.outputs]
        made = helper.make_node(node.type, inputs, outputs, domain=node.domain, **node.attributes)
        self.graph.node.append(made)
        outputs = list(filter(None, outputs))
        for name, array in zip(outputs, results or [], strict=False):
            self.bind(array, name)
        return outputs

    def add_clutter(self, outputs):
        d, graph = self.d, self.graph
        for name, array in self.arrays.items():
            if name not in self.feeds and name not in outputs and self.slips():
                graph.value_info.append(self.declared(name, array, d.one_of("mixed", "wrong")))
        for add in (self.fed, self.constant):
            if self.slips():
                add(d.values(d.shape(), "f4"))
        if self.arrays and self.slips():
            outputs.append(d.choice(list(self.arrays)))
        if self.slips():
            nodes = d.sample(list(graph.node), len(graph.node))
            graph.ClearField("node")
            graph.node.extend(nodes)

    def model(self, outputs):
        d = self.d
        self.add_clutter(outputs)
        for name in outputs:
            info = helper.make_empty_tensor_value_info(name)
            if name in self.arrays and d.chance():
                info = self.declared(name, self.arrays[name], "wrong" if self.slips() else "mixed")
            self.graph.output.append(info)
        opsets = [("ai.onnx" if self.slips() else "", d.opset), (MICROSOFT, 1), (ML, 3)]
        opsets += [("unused.domain", 1)] * self.slips()
        imports = [helper.make_opsetid(*opset) for opset in opsets]
        version = d.one_of(3, 4, 7) if self.slips() else 10
        return helper.make_model(self.graph, opset_imports=imports, ir_version=version)


def float_types(nodes, results=()):
    rounding = [node for node in nodes if node.type not in EXACT]
    arrays = tensors_in([x for node in nodes for x in node.feeds.values()] + list(results))
    kinds = {x.dtype for x in arrays if x.dtype.kind == "f"} | {np.dtype("f8")}
    return tuple(kinds) if rounding or len(nodes) > 1 else ()


def lone_node(d):
    d.has_odd_values = d.chance(0.15)
    node, writer = draw_node(d), Writer(d)
    model = writer.model(writer.add(node))
    return Case(model, writer.feeds, node.type, node, rounding=float_types([node]))


def is_tame(x):
    return (
        x.size < 5000
        and x.ndim < 6
        and (x.dtype.kind in "Ob" or bool(np.all(np.abs(x.astype(float)) < 64)))
    )


def drawn_graph(d, evaluate):
    """Each node takes a result of those before it, which `evaluate` gives for a node alone."""
    writer, nodes, outputs, rounded = Writer(d), [], [], set()
    wanted = d.randint(2, 6)
    for _ in range(3 * wanted):
        node = draw_node(d)
        follows = any(id(x) in rounded for x in node.feeds.values())
        has_indices = node.type == "MaxPool" and len(node.outputs) > 1
        if follows and (node.type not in [*STEADY, "MaxPool"] or has_indices):
            continue
        results = evaluate(node)
        if not results or not all(isinstance(x, np.ndarray) and is_tame(x) for x in results):
            continue
        nodes.append(node)
        outputs += writer.add(node, results)
        d.earlier += results
        if follows or node.type not in EXACT:
            rounded |= {id(x) for x in results if x.dtype.kind == "f"}
        if len(nodes) == wanted:
            break
    if not nodes:
        return lone_node(d)
    read = {name for node in writer.graph.node for name in node.input}
    outputs = [name for name in outputs if name not in read or d.chance(0.15)]
    floats = [x for x in d.earlier if x.dtype.kind == "f"]
    scale = max([1, *(float(np.abs(x).max(initial=0)) for x in floats)])
    title = "graph " + " ".join(node.type for node in nodes)
    return Case(writer.model(outputs), writer.feeds, title, None, scale, float_types(nodes, floats))


def pattern(d, seed):
    """What a pass rewrites, or a near miss of it, on odd sizes."""
    shape = [d.size() % 4, d.one_of(4, 6, 8, 24), d.size() % 10, d.one_of(1, 3, 4, 8)]
    name = d.choice([name for name, piece in PIECES.items() if not piece.rounds])
    if "enlarged" in name:  # These halve and double the sides.
        shape[2:] = [2 * side for side in shape[2:]]
    g = Builder(seed, dynamic=d.chance(), shape=shape)
    place = d.one_of(None, None, Builder.in_branches, Builder.in_loop)
    y = place(g, PIECES[name].build, g.x) if place else PIECES[name].build(g, g.x)
    model = g.model(y)
    model.ir_version = 10
    return Case(model, g.feeds, f"pattern {name}", None, 8, (np.dtype("f4"),))


def draw_case(seed, evaluate):
    d = Draw(seed)
    kind = d.random()
    if kind < 0.8:
        return lone_node(d)
    return drawn_graph(d, evaluate) if kind < 0.96 else pattern(d, seed)
