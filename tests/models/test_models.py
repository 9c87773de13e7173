"""Full-size models against ONNX Runtime. `python -m bench.export_models` makes their files."""

import numpy as np
import pytest

from bench import engines, models
from bench.accuracy import REFERENCE, reference_outputs, relative_error

TOLERANCE = 5e-3
TEXT_MODELS = [name for name in models.NAMES if name not in models.PICTURE_INPUTS]

# Each row's length, and the length that the batch is padded to. Sizes grow, shrink and recur, so
# that whatever a session keeps from one run meets a different shape in the next.
BATCHES = [
    *(([length], length) for length in (128, 1, 2, 3, 7, 16, 17, 33, 63, 64, 65, 255, 511, 512, 5)),
    ([1], 512),
    ([100], 128),
    ([1, 1], 1),
    ([128, 77], 128),
    ([512, 1, 300], 512),
    ([9, 31, 2, 31, 18], 40),
    (list(range(1, 33)), 32),
    ([128], 128),
]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", models.NAMES)
def test_model_matches_reference(engine, name, threads):
    first, second = reference_outputs(name)
    run = engines.load(engine, models.path(name), threads)
    # Judged after both runs: the second must neither reuse nor overwrite the first's results.
    (actual_first,), (actual_second,) = run(models.feeds(name, 0)), run(models.feeds(name, 1))
    assert relative_error(name, actual_first, first, second) < TOLERANCE
    assert relative_error(name, actual_second, second, first) < TOLERANCE


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_one_session_takes_any_batch_and_length(engine, name):
    reference, run = (engines.load(each, models.path(name)) for each in (REFERENCE, engine))
    for lengths, padded_to in BATCHES:
        feeds, other_feeds = (models.sentences(name, lengths, padded_to, seed) for seed in (0, 1))
        error = relative_error(name, run(feeds)[0], reference(feeds)[0], reference(other_feeds)[0])
        assert error < TOLERANCE, f"lengths {lengths} padded to {padded_to}"


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_padding_leaves_the_words_unchanged(engine, name):
    run = engines.load(engine, models.path(name))
    padded = models.sentences(name, [20], padded_to=64)
    expected = run({key: value[:, :20].copy() for key, value in padded.items()})[0]
    other = run(models.sentences(name, [20], seed=1))[0]
    assert relative_error(name, run(padded)[0][:, :20], expected, other) < TOLERANCE


@pytest.mark.parametrize("name", ["yolov8n", "rtdetr-l", "mobilenetv2", "minilm"])
def test_measure_rejects_wrong_outputs(name):
    expected, other = reference_outputs(name)
    with_nan = expected.copy()
    with_nan.flat[-1] = np.nan
    assert relative_error(name, expected, expected, other) == 0
    for wrong in (
        other,
        expected + 0.02 * np.abs(other - expected).max(),
        np.zeros_like(expected),
        np.roll(expected, 1, axis=-1),
        expected[..., :-1],
        expected.astype(np.float64),
        with_nan,
    ):
        assert relative_error(name, wrong, expected, other) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("yolov8n", (0, 0, 8399), 2),  # One centre, in pixels.
        ("yolov8n", (0, 83, 0), 0.02),  # One score.
        ("rtdetr-l", (0, 0, 0), 0.01),  # One centre, as a share of the picture.
        ("rtdetr-l", (0, 0, 2), 0.01),  # One width.
        ("rtdetr-l", (0, 299, 4), 0.001),  # One score.
        ("rtdetr-l", (0, 0, 5), 1),  # One class.
    ],
)
def test_measure_rejects_one_wrong_value(name, place, change):
    expected, other = reference_outputs(name)
    wrong = expected.copy()
    wrong[place] += change
    assert relative_error(name, wrong, expected, other) > TOLERANCE


def test_measure_accepts_near_ties_in_either_order():
    expected, other = reference_outputs("rtdetr-l")
    tie = np.abs(np.diff(expected[0, :, 4])).argmin()
    swapped = expected.copy()
    swapped[0, [tie, tie + 1]] = expected[0, [tie + 1, tie]]
    assert relative_error("rtdetr-l", swapped, expected, other) < TOLERANCE


def test_measure_refuses_an_output_that_ignores_its_input():
    constant = np.ones((1, 1000), np.float32)
    with pytest.raises(ValueError, match="cannot be judged"):
        relative_error("resnet50", constant, constant, constant)
