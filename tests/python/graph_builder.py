"""Builds ONNX graphs an operator at a time, with seeded numbers and at most one planted flaw."""

import contextlib

import numpy as np
from onnx import helper, numpy_helper

OPSET = 21


class Builder:
    """`g.Relu(x)` adds a node and returns its output's name. Numbers and arrays become constants:
    floats of the graph's type, and integers int64."""

    def __init__(self, seed, dtype=np.float32, dynamic=False, shape=None):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.element = helper.np_dtype_to_tensor_dtype(self.dtype)
        sides = ([1, 2], [24, 32], [4, 6], [4, 8])
        self.shape = self.n, self.c, self.h, self.w = tuple(shape or map(self.pick, sides))
        self.nodes, self.constants, self.inputs, self.feeds = [], [], [], {}
        self.names = 0
        self.flaw = None
        self.flaws_offered = []
        declared = ["n", self.c, "h", "w"] if dynamic else self.shape
        self.x = self.fed(2 * self.normal(*self.shape), declared)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def unless(self, flaw, right, wrong):
        """What the pattern has here, or what its near miss has if that is the planted flaw."""
        self.flaws_offered.append(flaw)
        return wrong if flaw == self.flaw else right

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(self.dtype)

    def positive(self, *shape):
        return self.rng.uniform(0.5, 1.5, shape).astype(self.dtype)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def fed(self, array, declared=None):
        name = self.name()
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or array.shape))
        self.feeds[name] = array
        return name

    def value(self, operand):
        """A constant is an initializer or a Constant node, by chance."""
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        tensor = numpy_helper.from_array(array, self.name())
        if self.pick([True, False]):
            self.constants.append(tensor)
        else:
            self.nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        return tensor.name

    def __getattr__(self, operator):
        def add(*operands, outputs=1, **attributes):
            inputs = [self.value(operand) for operand in operands]
            names = [self.name() for _ in range(outputs)]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def times(self, a, b):
        return self.Mul(*self.pick([(a, b), (b, a)]))

    def plus(self, a, b):
        return self.Add(*self.pick([(a, b), (b, a)]))

    def conv(self, x, side=1, inputs=None, outputs=None, pad=None):
        inputs, outputs = inputs or self.c, outputs or self.c
        weights = self.normal(outputs, inputs, side, side) / (side * inputs**0.5)
        bias = self.pick([[], [self.normal(outputs)]])
        return self.Conv(x, weights, *bias, pads=[side // 2 if pad is None else pad] * 4)

    def linear(self, x):
        return self.MatMul(x, self.normal(self.w, self.w) / self.w**0.5)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def reshape(self, x, *sizes):
        """To a list of numbers and of scalars that are computed."""
        return self.Reshape(x, self.Concat(*(self.Unsqueeze(size, [0]) for size in sizes), axis=0))

    @contextlib.contextmanager
    def body(self, *inputs):
        """Gives a graph that gets the nodes added meanwhile. The caller adds its outputs."""
        graph = helper.make_graph([], self.name(), inputs, [])
        outer, self.nodes = self.nodes, []
        yield graph
        graph.node.extend(self.nodes)
        self.nodes = outer

    def tensor(self, name):
        return helper.make_tensor_value_info(name, self.element, None)

    def in_branches(self, piece, x):
        branches = {}
        for branch in ("then_branch", "else_branch"):
            with self.body() as branches[branch]:
                branches[branch].output.append(self.tensor(piece(self, x)))
        return self.If(self.fed(np.array(self.pick([True, False]))), **branches)

    def in_loop(self, piece, x, carried=False):
        """Once on `x` as the body captures it, or twice on a state, whose sizes are not known."""
        step = helper.make_tensor_value_info(self.name(), helper.TensorProto.INT64, [])
        go = helper.make_tensor_value_info(self.name(), helper.TensorProto.BOOL, [])
        state = helper.make_tensor_value_info(self.name(), self.element, None)
        state.type.CopyFrom(self.inputs[0].type)
        with self.body(step, go, state) as body:
            body.output.extend([go, self.tensor(piece(self, state.name if carried else x))])
        return self.Loop(2 if carried else 1, True, x, body=body)

    def computed(self):
        """The values that the main graph's nodes make, constants apart."""
        return [name for node in self.nodes if node.op_type != "Constant" for name in node.output]

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
