"""What the compiler concludes from symbolic sizes holds when they turn out to be 0 or 1."""

import itertools

import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import ferrule
from graph_builder import Builder
from graph_pieces import PIECES
from single_node import real

LEVELS = ferrule.GraphOptimizationLevel


def load(model, level=LEVELS.ORT_ENABLE_ALL):
    options = ferrule.SessionOptions(intra_op_num_threads=1, graph_optimization_level=level)
    return ferrule.InferenceSession(model.SerializeToString(), options)


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)


def assert_optimising_changes_nothing(model, all_feeds):
    """For the feeds that the model takes as it is written. Returns how many those are."""
    plain, optimised = load(model, LEVELS.ORT_DISABLE_ALL), load(model)
    taken = 0
    for feeds in all_feeds:
        try:
            expected = plain.run(None, feeds)
        except ferrule.InvalidArgument:
            continue
        taken += 1
        shapes = str({name: array.shape for name, array in feeds.items()})
        for ours, theirs in zip(optimised.run(None, feeds), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, strict=True, err_msg=shapes)
    return taken


def test_a_size_of_0_that_is_read_from_another_tensor_keeps_the_inputs():
    model = parse("""g (float[m, 3] a, float[n, 3] b) => (sizes) {
      target = Shape(b)  y = Reshape(a, target)  sizes = Shape(y)
    }""")
    feeds = {"a": real(2, 3), "b": real(0, 3)}
    for session in (load(model), onnxruntime.InferenceSession(model.SerializeToString())):
        assert session.run(None, feeds)[0].tolist() == [2, 3]


@pytest.mark.parametrize("allowzero", [0, 1])
@pytest.mark.parametrize("width", [64, 16])
def test_a_gemm_between_reshapes_fuses_and_keeps_its_shape(allowzero, width):
    g = Builder(0)
    g.inputs.clear()
    x = g.fed(real(1, 1, 64), ["batch", "length", 64])
    rows = g.Gemm(g.Reshape(x, [-1, 64]), g.normal(64, width), g.normal(width))
    target = g.Concat(g.Shape(x, end=2), [width], axis=0)
    y = g.Relu(g.Reshape(rows, target, allowzero=allowzero))
    model = g.model(y, g.Shape(y))
    feeds = [{x: real(*sizes, 64)} for sizes in itertools.product(range(3), repeat=2)]
    assert assert_optimising_changes_nothing(model, feeds) == (9 if allowzero else 7)
    steps = []
    load(model)._run((), feeds[-1], (), None, steps)
    assert [step[1].split()[0] for step in steps if step[1] != "copy"] == ["linear"]


@pytest.mark.parametrize("name", [name for name, piece in PIECES.items() if not piece.rounds])
def test_each_rewrite_holds_for_sizes_of_0_and_1(name):
    g = Builder(0, dynamic=True)
    y = PIECES[name].build(g, g.x)
    sizes = itertools.product({0, 1, g.n}, {0, 1, g.h}, {0, 1, g.w})
    if name == "conv_of_enlarged_and_more":  # The parts that it joins differ on an odd side.
        sizes = itertools.product({0, 1, g.n}, {0, 2, g.h}, {0, 2, g.w})
    feeds = [g.feeds | {g.x: g.normal(n, g.c, h, w)} for n, h, w in sizes]
    assert assert_optimising_changes_nothing(g.model(y, g.Shape(y)), feeds) > 0


def computed_size(g, values):
    size = g.size(g.pick(values), g.pick([0, 1, 2]))
    change = g.pick([None, None, None, g.Add, g.Sub, g.Mul, g.Div])
    return change(size, g.pick([1, 2])) if change else size


def size_list(g, values, *constants, count=3):
    sizes = [g.pick([*constants, None, None, None]) for _ in range(count)]
    sizes = [computed_size(g, values) if size is None else size for size in sizes]
    return g.Concat(*(g.Unsqueeze(size, [0]) for size in sizes), axis=0)


def random_step(g, values):
    """From tensors of rank 3 to another."""
    x, other, axis = g.pick(values), g.pick(values), g.pick([0, 1, 2])
    window = {"kernel_shape": [g.pick([1, 2, 3])], "strides": [g.pick([1, 2, 3])]}
    steps = [
        lambda: g.Reshape(x, g.Shape(other)),
        lambda: g.Reshape(x, size_list(g, values, 0, -1), allowzero=g.pick([0, 0, 1])),
        lambda: g.Reshape(g.Flatten(x, axis=axis), g.Shape(x)),
        lambda: g.Reshape(g.Reshape(x, [0, -1]), size_list(g, [x], 0, -1)),
        lambda: g.Expand(x, size_list(g, values, 1, 1)),
        lambda: g.ConstantOfShape(size_list(g, values, 1)),
        lambda: g.Transpose(x, perm=g.rng.permutation(3).tolist()),
        lambda: g.Add(x, other),
        lambda: g.MatMul(x, other),
        lambda: g.Concat(x, other, axis=axis),
        lambda: g.Split(x, axis=axis, num_outputs=2, outputs=2)[g.pick([0, 1])],
        lambda: g.Slice(
            x,
            [g.pick([0, 1, -1])],
            size_list(g, values, 2**62, -1, count=1),
            [axis],
            [g.pick([1, 2, -1])],
        ),
        lambda: g.Pad(x, g.rng.integers(-1, 2, 6)),
        lambda: g.Tile(x, g.rng.integers(0, 3, 3)),
        lambda: g.ReduceSum(x, [axis]),
        lambda: g.Gather(x, g.Range(0, computed_size(g, values), g.pick([1, 2])), axis=axis),
        lambda: g.MaxPool(x, ceil_mode=g.pick([0, 1]), **window),
        lambda: g.AveragePool(x, auto_pad=g.pick(["SAME_UPPER", "VALID"]), **window),
        lambda: g.Resize(x, "", g.Constant(value_floats=[1.0, 1.0, g.pick([0.5, 1.0, 2.0])])),
    ]
    return g.pick(steps)()


@pytest.mark.parametrize("seed", range(10))
def test_sizes_read_from_random_graphs_are_those_of_the_run(seed):
    taken = 0
    for graph in range(60):
        g = Builder(1000 * seed + graph)
        g.inputs.clear()
        inputs = [
            g.fed(real(1), [g.pick([None, None, None, 0, 1, 2]) for _ in range(3)]) for _ in "ab"
        ]
        values = inputs.copy()
        for _ in range(g.pick([1, 2, 3])):
            values.append(random_step(g, values))
        model = g.model(*values[2:], *(g.size(y, axis) for y in values[2:] for axis in range(3)))
        try:
            declared = load(model, LEVELS.ORT_DISABLE_ALL).get_inputs()
        except ferrule.InvalidModel:
            continue
        feeds = [
            {
                x.name: real(*(g.pick([0, 0, 1, 1, 2, 3]) if n is None else n for n in x.shape))
                for x in declared
            }
            for _ in range(30)
        ]
        taken += assert_optimising_changes_nothing(model, feeds)
    assert taken > 300
