"""Weights that a model lists as inputs too."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import ferrule
from single_node import f32, i64, real

WEIGHTS = {"kernel": real(8, 4, 3, 3), "bias": real(8), "matrix": real(72, 5), "shift": real(5)}
X = real(2, 4, 5, 5)


def parse(text, ir_version=8):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": 9]>' + text)


def network(ir_version=8, listed=True):
    model = parse(
        """g (float[n, 4, 5, 5] x) => (float[n, 5] y) {
          a = Conv(x, kernel, bias)  b = Relu(a)  c = Flatten(b)  y = Gemm(c, matrix, shift)
        }""",
        ir_version,
    )
    for name, array in WEIGHTS.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
        if listed:
            model.graph.input.append(helper.make_tensor_value_info(name, 1, array.shape))
    return model.SerializeToString()


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("form", ["model", "plan", "mapped plan"])
def test_any_of_them_may_be_fed_after_the_file_has_gone(tmp_path, form, isolate):
    path = tmp_path / "model"
    if form == "model":
        path.write_bytes(network())
    else:
        ferrule.Plan.build(network()).save(path)
    options = ferrule.SessionOptions(map_weights=form == "mapped plan", isolate=isolate)
    ours, theirs = ferrule.InferenceSession(path, options), onnxruntime.InferenceSession(network())
    path.unlink()
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert described(ours.get_overridable_initializers()) == described(
        theirs.get_overridable_initializers()
    )
    for names in [names for count in (0, 1, 2, 4, 1, 0) for names in combinations(WEIGHTS, count)]:
        feeds = {"x": X} | {name: real(*WEIGHTS[name].shape) for name in names}
        assert_allclose(ours.run(None, feeds)[0], theirs.run(None, feeds)[0], atol=1e-3)


def test_unfed_they_run_as_constants_do():
    def kernels(session, feeds):
        steps = []
        session._run((), feeds, (), None, steps)
        return [step[1] for step in steps]

    listed, plain = (ferrule.InferenceSession(network(listed=each)) for each in (True, False))
    expected = kernels(plain, {"x": X})
    assert kernels(listed, {"x": X} | WEIGHTS) != expected
    assert kernels(listed, {"x": X}) == expected
    assert kernels(listed, {"x": X, "shift": WEIGHTS["shift"]})[:2] == expected[:2]


def test_threads_may_feed_different_weights_at_once():
    session = ferrule.InferenceSession(network())
    chosen = [names for count in range(3) for names in combinations(WEIGHTS, count)]
    feeds = [{"x": X} | {name: real(*WEIGHTS[name].shape) for name in names} for names in chosen]
    expected = [session.run(None, each)[0] for each in feeds]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda each: session.run(None, each)[0], feeds * 10))
    assert_array_equal(results, expected * 10)


@pytest.mark.parametrize("engine", [ferrule, onnxruntime])
def test_before_ir_version_4_they_are_constants(engine):
    session = engine.InferenceSession(network(ir_version=3))
    assert session.get_overridable_initializers() == []
    with pytest.raises(Exception, match="bias"):
        session.run(None, {"x": X, "bias": WEIGHTS["bias"]})


def test_a_fed_weight_may_decide_shapes_and_branches():
    model = parse("""
    g (float[6] x, int64[2] to, bool c, float[k] w) => (float[a, b] y, float[k] z)
      <int64[2] to = {2, 3}, float[1] w = {7}> {
      c = Constant<value = bool {1}>()
      y = Reshape(x, to)
      z = If(c) <then_branch = t () => (float[k] p) { p = Neg(w) },
                 else_branch = e () => (float[k] q) { q = Abs(w) }>
    }""")
    session = pickle.loads(pickle.dumps(ferrule.InferenceSession(model.SerializeToString())))
    assert [each.shape for each in session.get_outputs()] == [["a", "b"], ["k"]]
    y, z = session.run(None, {"x": real(6)})
    assert (y.shape, z.tolist()) == ((2, 3), [-7])
    y, z = session.run(None, {"x": real(6), "to": i64([6, 1]), "c": False, "w": [1, -2]})
    assert (y.shape, z.tolist()) == ((6, 1), [1, 2])


def test_a_fed_weight_is_checked_as_an_input_is():
    session = ferrule.InferenceSession(network())
    with pytest.raises(ferrule.InvalidArgument, match=r'"bias": expected float32 \[8\], got'):
        session.run(None, {"x": X, "bias": f32([1])})
    with pytest.raises(ferrule.InvalidArgument, match='no input "other"'):
        session.run(None, {"x": X, "bias": real(8), "other": X})
    with pytest.raises(ferrule.InvalidArgument, match='"x" is missing'):
        session.run(None, {"bias": real(8)})


def test_fed_and_unfed_runs_share_the_memory_limit():
    model = parse("""
    g (float[n] x, float[1] w) => (float[1] y) <float[1] w = {2}> {
      a = Mul(x, w)  y = ReduceMax(a)
    }""").SerializeToString()
    session = ferrule.InferenceSession(model, ferrule.SessionOptions(memory_limit=6 << 20))
    x = np.ones(1 << 20, np.float32)
    for weights, expected in [({}, 2), ({"w": f32([3])}, 3)] * 2:
        assert session.run(None, {"x": x} | weights)[0] == expected
    with pytest.raises(ferrule.OutOfMemory):
        session.run(None, {"x": np.tile(x, 2), "w": f32([3])})
