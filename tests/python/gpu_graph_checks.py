"""Holds graphs of the GPU's pieces against the CPU's plain run. test_gpu.py runs it on lavapipe."""

import os
from collections import Counter

import numpy as np
from numpy.testing import assert_allclose

import ferrule
from gpu_graph_pieces import GPU_PIECES
from graph_builder import Builder
from graph_pieces import PIECES

GRAPHS = int(os.environ.get("FERRULE_RANDOM_GRAPHS", "200")) // 5
TOLERANCE = 1e-4  # Of an output's largest value.


def check(g, *outputs):
    """Returns the kernels of the GPU's run, without its copies."""
    model = g.model(*outputs).SerializeToString()
    level = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
    options = ferrule.SessionOptions(intra_op_num_threads=1, graph_optimization_level=level)
    expected = ferrule.InferenceSession(model, options, device="cpu").run(None, g.feeds)
    steps = []
    actual = ferrule.InferenceSession(model, device="vulkan")._run((), g.feeds, (), None, steps)
    for ours, theirs in zip(actual, expected, strict=True):
        largest = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=0)
        assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * largest, strict=True)
    return Counter(kernel for _, kernel, *_ in steps if not kernel.startswith(("copy", "transfer")))


def check_patterns():
    for name, piece in GPU_PIECES.items():
        g = Builder(0, shape=(2, 24, 4, 8))
        y = piece.build(g, g.x)
        assert (kernels := check(g, y)) == Counter(piece.kernels), (name, kernels)
        for inner in g.computed()[:-1]:
            check(g, y, inner)
        for flaw in set(g.flaws_offered):
            missed = Builder(0, shape=g.shape)
            missed.flaw = flaw
            assert check(missed, piece.build(missed, missed.x)) != kernels, (name, flaw)


def check_random_graphs():
    exact = [piece for piece in PIECES.values() if not piece.rounds]
    for seed in range(GRAPHS):
        g = Builder(seed, dynamic=seed % 2 == 1)
        values = [g.x]
        for _ in range(3):
            piece = g.pick(g.pick([exact, list(GPU_PIECES.values())]))
            values.append(piece.build(g, g.pick([*values, values[-1]])))
        print("seed", seed)
        check(g, *dict.fromkeys(values[1:] if seed % 3 == 0 else values[-1:]))
