"""The random operators: their distributions, their seeds, and bad input."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import ferrule
from places import KILL
from single_node import Node, f32

COUNT = 1_000_000


def draw(operator, *inputs, seed=1.0, **attributes):
    return Node(operator, *inputs, seed=seed, **attributes).run("dynamic")[0]


def assert_frequencies(counts, probabilities):
    """Each count is within five standard deviations."""
    expected = counts.sum() * np.asarray(probabilities)
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all(), (counts, expected)


def test_normal_numbers_follow_the_bell_into_its_tails():
    x = (draw("RandomNormal", shape=[4, COUNT], mean=3.0, scale=2.0).ravel() - 3) / 2
    edges = np.array([-np.inf, *np.linspace(-4.25, 4.25, 69), np.inf])
    below = [math.erfc(-edge / math.sqrt(2)) / 2 for edge in edges]
    assert_frequencies(np.histogram(x, edges)[0], np.diff(below))
    assert abs(np.mean(x[1:] * x[:-1])) < 5 / math.sqrt(x.size)


def test_uniform_numbers_fill_their_range_evenly():
    x = draw("RandomUniform", shape=[COUNT], low=-2.0, high=6.0)
    counts = np.histogram(x, 64, (-2, 6))[0]
    assert counts.sum() == COUNT
    assert_frequencies(counts, np.full(64, 1 / 64))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_numbers_are_not_rounded_up_to_one(dtype):
    x = draw("RandomUniformLike", np.zeros((100, 1000), dtype))
    assert (x.dtype, x.shape) == (dtype, (100, 1000))
    assert 0 <= x.min() < 0.001
    assert 0.999 < x.max() < 1


def test_bernoulli_draws_with_each_probability():
    p = f32([0, 0.1, 0.5, 1])
    x = draw("Bernoulli", np.tile(p, (100_000, 1)), dtype=TensorProto.BOOL)
    assert x.dtype == bool
    assert not x[:, 0].any()
    assert x[:, 3].all()
    np.testing.assert_allclose(x.mean(0), p, atol=0.008)


def test_multinomial_draws_by_the_softmax_of_each_row():
    logits = f32([[-np.inf, 1000, 1001, -np.inf, 999], [0, -3, 2, 1, -np.inf]])
    x = draw("Multinomial", logits, sample_size=100_000)
    assert x.dtype == np.int32
    for row, drawn in zip(logits, x, strict=True):
        powers = np.exp(row - row.max())
        assert_frequencies(np.bincount(drawn, minlength=5), powers / powers.sum())


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("RandomNormal", [], {"shape": [200]}),
        ("RandomUniform", [], {"shape": [200]}),
        ("RandomNormalLike", [np.zeros(200, np.int64)], {"dtype": TensorProto.DOUBLE}),
        ("RandomUniformLike", [np.zeros(200, np.float32)], {}),
        ("Bernoulli", [np.full(200, 0.5)], {}),
        ("Multinomial", [np.zeros((200, 3))], {}),
        ("Dropout", [np.ones(200, np.float32), f32(0.5), np.array(True)], {}),
    ],
)
@pytest.mark.parametrize("form", ["static", "weights"])
def test_runs_draw_anew_in_a_sequence_that_a_seed_repeats(operator, inputs, attributes, form):
    def runs(seed=None, **options):
        own = {} if seed is None else {"seed": seed if operator == "Dropout" else float(seed)}
        node = Node(operator, *inputs, **attributes, **own)
        session = ferrule.InferenceSession(node.model(form), ferrule.SessionOptions(**options))
        feeds = {each.name: node.feeds[each.name] for each in session.get_inputs()}
        return [session.run(None, feeds)[0].tobytes() for _ in range(5)]

    assert runs(0) == runs(0) == runs(0, isolate=True)
    assert len({*runs(0), *runs(1), *runs(), *runs()}) == 20


def draws(text, seed=None, **options):
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
    model = onnx.parser.parse_model(header + text).SerializeToString()
    session = ferrule.InferenceSession(model, ferrule.SessionOptions(seed=seed, **options))
    return session, lambda: np.array(session.run(None, {}))


TWO_IN_A_LOOP = """
g () => (y, z) <int64 n = {{4}}> {{
  y, z = Loop(n, "") <body = b (int64 i, bool c) => (bool c, p, q) {{
    p = local.Draw()  q = local.Draw()
  }}>
}}
<domain: "local", opset_import: ["": 21]>
Draw () => (r) {{ r = RandomNormal<shape = [3], dtype = 11{}>() }}"""


def test_each_turn_of_a_loop_draws_anew_and_equal_seeds_draw_alike():
    _, run = draws(TWO_IN_A_LOOP.format(", seed = 1.0"))
    y, z = np.concatenate([run(), run()], axis=1)
    assert len(np.unique(y)) == 24
    assert np.array_equal(y, z)
    assert np.array_equal(draws(TWO_IN_A_LOOP.format(", seed = 1.0"), seed=9)[1]()[0], y[:4])


@pytest.mark.parametrize("isolate", [False, True])
def test_the_seed_of_a_session_serves_the_nodes_without_one(isolate):
    def twice(seed, **options):
        _, run = draws(TWO_IN_A_LOOP.format(""), seed, **options)
        return np.array([run(), run()])

    assert np.array_equal(twice(3, isolate=isolate), twice(3))
    assert len(np.unique([twice(0), twice(3), twice(2**64 - 1)])) == 3 * 48


def test_concurrent_runs_share_out_the_draws_of_serial_ones():
    serial, shared = (draws(TWO_IN_A_LOOP.format(", seed = 1.0"))[1] for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        drawn = pool.map(lambda _: shared().tobytes(), range(200))
    assert sorted(drawn) == sorted(serial().tobytes() for _ in range(200))


def test_a_new_worker_goes_on_where_the_last_one_stopped():
    _, expected = draws(TWO_IN_A_LOOP.format(""), 1)
    session, run = draws(TWO_IN_A_LOOP.format(""), 1, isolate=True)
    assert np.array_equal(run(), expected())
    os.kill(session.worker_pid, KILL)
    while session.worker_pid is not None:
        time.sleep(0.01)
    assert np.array_equal(run(), expected())


def test_a_dropout_of_constants_is_not_folded():
    _, run = draws(
        """g () => (y) <float r = {0.5}, bool on = {1}, int64[1] n = {200}> {
          x = Expand(r, n)  y = Dropout<seed = 1>(x, r, on)
        }"""
    )
    assert not np.array_equal(run(), run())


def test_a_seed_gives_the_numbers_of_splitmix64_on_every_platform():
    def mix(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    step = 0x9E3779B97F4A7C15
    expected = [(mix((mix(step) + i * step) % 2**64) >> 11) / 2**53 for i in range(1, 6)]
    x = draw("RandomUniform", shape=[5], seed=0.0, dtype=TensorProto.DOUBLE)
    assert x.tolist() == expected


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("RandomNormal", shape=[-1]), "negative"),
        (Node("RandomNormal", shape=[1], dtype=TensorProto.INT32), "floating-point"),
        (Node("RandomUniformLike", np.zeros(2, np.int64)), "floating-point"),
        (Node("Bernoulli", f32([1.5])), "from 0 to 1, got 1.5"),
        (Node("Bernoulli", f32([np.nan])), "from 0 to 1, got nan"),
        (Node("Multinomial", f32([[0, np.nan]])), "finite"),
        (Node("Multinomial", f32([[-np.inf]])), "finite"),
        (Node("Multinomial", f32([[]])), "at least one class"),
    ],
)
def test_bad_input_is_refused(node, message):
    with pytest.raises(ferrule.Error, match=message):
        node.run("dynamic")
