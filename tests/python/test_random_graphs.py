"""Optimising changes no result, on graphs made of every rewrite's pattern and its near misses.

FERRULE_RANDOM_GRAPHS sets how many random graphs there are.
"""

import json
import os
import re
import subprocess
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import ferrule
from gpu_graph_pieces import GPU_PIECES
from graph_builder import Builder
from graph_pieces import PIECES
from places import PROGRAM, ROOT

GRAPHS = int(os.environ.get("FERRULE_RANDOM_GRAPHS", "200"))
TOLERANCE = 1e-4  # Of an output's largest value.

PLACES = {
    "graph": lambda g, build, x: build(g, x),
    "branch": Builder.in_branches,
    "loop": Builder.in_loop,
}


def flaws_of(name):
    g = Builder(0)
    PIECES[name].build(g, g.x)
    return list(dict.fromkeys(g.flaws_offered))


def run(model, feeds, level):
    options = ferrule.SessionOptions(intra_op_num_threads=1, graph_optimization_level=level)
    return ferrule.InferenceSession(model.SerializeToString(), options).run(None, feeds)


class UninformativeError(AssertionError):
    """The reference's first output is flat or overflows, so agreeing with it would prove little."""


def check(g, *outputs):
    """Optimised, unoptimised and ONNX's evaluator agree."""
    model = g.model(*outputs)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, g.feeds)
    if not (np.isfinite(expected[0]).all() and np.ptp(expected[0]) > 0):
        raise UninformativeError
    levels = ferrule.GraphOptimizationLevel
    plain = run(model, g.feeds, levels.ORT_DISABLE_ALL)
    optimised = run(model, g.feeds, levels.ORT_ENABLE_ALL)
    for actual, wanted in ((plain, expected), (optimised, expected), (optimised, plain)):
        for ours, theirs in zip(actual, map(np.asarray, wanted), strict=True):
            largest = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=0)
            assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * largest, strict=True)


@pytest.fixture
def kernels(tmp_path):
    """A function that gives the kernel of each step of a run."""

    def profile(g, output, *flags):
        (tmp_path / "model.onnx").write_bytes(g.model(output).SerializeToString())
        words = [PROGRAM, "bench", "model.onnx", "--threads=1", "--runs=1", "--profile", "--json"]
        for name, array in g.feeds.items():
            np.save(tmp_path / name, array)
            words.append(f"--input={name}={name}.npy")
        printed = subprocess.check_output([*words, *flags], cwd=tmp_path, timeout=60)
        names = [step["kernel"] for step in json.loads(printed)["profile"]["steps"]]
        return [part for name in names for part in name.replace(" + ", "+epilogue ").split("+")]

    return profile


def has_fused(name, steps):
    """Copies at either end only change the layout of the input or the output."""
    wanted = PIECES[name].kernels
    work = [place for place, kernel in enumerate(steps) if kernel != "copy"]
    steps = steps[work[0] : work[-1] + 1]
    return len(steps) == len(wanted) and all(map(str.startswith, steps, wanted))


def test_every_rewrite_has_a_piece():
    header = (ROOT / "src" / "passes" / "rewrites.h").read_text()
    declared = re.findall(r"^(?:bool|void|Rewrite) (\w+)\(", header, re.MULTILINE)
    assert {*declared, "fuse_elementwise"} == {
        name for piece in (PIECES | GPU_PIECES).values() for name in piece.rewrites
    }


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", PIECES)
def test_pattern_fuses(kernels, name, place):
    g = Builder(0, dynamic=PIECES[name].dynamic)
    y = PLACES[place](g, PIECES[name].build, g.x)
    check(g, y)
    assert has_fused(name, steps := kernels(g, y)), steps
    assert not has_fused(name, kernels(g, y, "--no-optimize"))


@pytest.mark.parametrize("name", ["attention", "attention_of_joined_heads"])
def test_pattern_fuses_with_dynamic_axes(kernels, name):
    g = Builder(0, dynamic=True)
    y = PIECES[name].build(g, g.x)
    check(g, y)
    assert kernels(g, y)[0] == PIECES[name].kernels[0]


@pytest.mark.parametrize("name", ["gelu", "gelu_by_tanh"])
def test_gelu_fuses_with_constants_in_half_precision(kernels, name):
    g = Builder(0, np.float16)
    y = PIECES[name].build(g, g.x)
    assert kernels(g, y) == ["chain of 3"]  # Between two casts.
    exact = Builder(0, np.float64)
    exact_model = exact.model(PIECES[name].build(exact, exact.x))
    (expected,) = ReferenceEvaluator(exact_model).run(None, {exact.x: g.feeds[g.x].astype(float)})
    (actual,) = run(g.model(y), g.feeds, ferrule.GraphOptimizationLevel.ORT_ENABLE_ALL)
    assert_allclose(actual, expected, rtol=2**-10, atol=1e-6)


@pytest.mark.parametrize(("name", "flaw"), [(n, flaw) for n in PIECES for flaw in flaws_of(n)])
def test_near_miss_runs_as_it_is_written(kernels, name, flaw):
    g = Builder(0, dynamic=PIECES[name].dynamic)
    g.flaw = flaw
    y = PIECES[name].build(g, g.x)
    check(g, y)
    assert not has_fused(name, kernels(g, y))


@pytest.mark.parametrize("name", PIECES)
def test_any_intermediate_can_be_an_output_or_be_read_again(name):
    g = Builder(1, dynamic=PIECES[name].dynamic)
    y = PIECES[name].build(g, g.x)
    for inner in g.computed()[:-1]:
        check(g, y, inner)
        check(g, y, g.Concat(*[g.Unsqueeze(inner, [0])] * 2, axis=0))
        del g.nodes[-1]


def test_a_node_may_omit_its_first_input():
    g = Builder(0)
    absent = g.OptionalHasElement(g.Optional(type=g.inputs[0].type))
    model = g.model(g.in_loop(lambda g, x: g.Where(absent, 0.0, x), g.x))
    (y,) = run(model, g.feeds, ferrule.GraphOptimizationLevel.ORT_ENABLE_ALL)
    assert np.array_equal(y, g.feeds[g.x])


def check_random_graph(seed):
    is_double = seed % 5 == 0
    g = Builder(seed, np.float64 if is_double else np.float32, dynamic=seed % 2 == 1)
    values = [g.x]
    for _ in range(g.pick([2, 3, 4])):
        x = g.pick([*values, values[-1], values[-1]])
        is_exact = x == g.x and not is_double
        name = g.pick([name for name, piece in PIECES.items() if is_exact or not piece.rounds])
        g.flaw = g.pick([None, g.pick(flaws_of(name))])
        places = [*PLACES.values(), PLACES["graph"], PLACES["graph"]]
        places += [] if PIECES[name].rounds else [partial(Builder.in_loop, carried=True)]
        values.append(g.pick(places)(g, PIECES[name].build, x))
    read = {name for node in g.nodes for name in node.input}
    others = [name for name in values[1:-1] if name not in read]
    others += [g.pick(g.computed()) for _ in range(g.pick([0, 0, 1, 2]))]
    check(g, *dict.fromkeys([values[-1], *others]))


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graph(seed):
    try:
        check_random_graph(seed)
    except UninformativeError:  # About one in a thousand. Another of the same kind takes its place.
        check_random_graph(seed + 1_000_000)
