"""The random operators: their distributions, their seeds, and bad input."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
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
    ],
)
def test_runs_repeat_with_a_seed_and_only_then(operator, inputs, attributes):
    def twice(**seed):
        node = Node(operator, *inputs, **attributes, **seed)
        session = ferrule.InferenceSession(node.model("static"))
        return [session.run(None, node.feeds)[0].tolist() for _ in range(2)]

    first, second = twice(seed=0.0)
    assert first == second
    assert first != twice(seed=0.5)[0]
    first, second = twice()
    assert first != second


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
