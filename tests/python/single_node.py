"""Models of one node, and seeded arrays to feed them."""

import copy

import numpy as np
from onnx import helper, numpy_helper

import ferrule

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
RANDOM = np.random.default_rng()


def reseed(seed=5):
    RANDOM.bit_generator.state = np.random.PCG64(seed).state


reseed()


def real(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def byte(*shape, dtype=np.uint8):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


class Node:
    """A model of one node. An input that is None is omitted, and so is an output that is 0."""

    def __init__(self, operator, *inputs, outputs=(1,), opset=21, **attributes):
        self.domain, _, self.type = operator.rpartition(".")
        self.names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        self.feeds = {name: x for name, x in zip(self.names, inputs, strict=True) if name}
        self.outputs = [f"y{i}" if wanted else "" for i, wanted in enumerate(outputs)]
        self.opset = opset
        self.attributes = attributes

    def model(self, form):
        node = helper.make_node(
            self.type, self.names, self.outputs, "only", domain=self.domain, **self.attributes
        )
        inputs, weights = [], []
        for name, x in self.feeds.items():
            if form == "weights" and inputs:
                weights.append(numpy_helper.from_array(x, name))
            else:
                shape = {"dynamic": [None] * x.ndim, "rankless": None}.get(form, x.shape)
                element = helper.np_dtype_to_tensor_dtype(x.dtype)
                inputs.append(helper.make_tensor_value_info(name, element, shape))
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs if name]
        graph = helper.make_graph([node], "one", inputs, outputs, weights)
        opsets = [
            helper.make_opsetid(*each) for each in (("", self.opset), (MICROSOFT, 1), (ML, 3))
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def run(self, form="static", engine=ferrule):
        session = engine.InferenceSession(self.model(form))
        return session.run(None, {x.name: self.feeds[x.name] for x in session.get_inputs()})


def assert_misshapen_inputs_are_refused_by_name_or_run(valid, tries):
    random = np.random.default_rng(1)
    for _ in range(tries):
        node = copy.deepcopy(valid)
        name = random.choice(list(node.feeds))
        shape = list(node.feeds[name].shape)
        at = random.integers(len(shape) + 1)
        shape[at : at + random.integers(2)] = random.integers(0, 4, random.integers(2))
        node.feeds[name] = np.resize(node.feeds[name], shape)
        try:
            node.run(random.choice(["static", "dynamic", "weights"]))
        except (ferrule.InvalidModel, ferrule.InvalidArgument, ferrule.Unsupported) as error:
            assert 'node "only"' in str(error)
