"""`ferrule.compare` on full-size models: no false alarm, and Kokoro's real difference."""

import pytest

import ferrule
from bench import models


@pytest.mark.parametrize("name", [*models.MAIN, *models.END_TO_END, "yolov8n-qdq", "minilm-int8"])
def test_a_benchmark_model_agrees(name):
    report = ferrule.compare(models.path(name), seconds=0)
    assert report and "ONNX Runtime" in report.baseline.description, str(report)


@pytest.mark.parametrize("name", ["yolov8n", "rtdetr-l", "minilm"])
def test_fast_agrees_with_float32(name):
    fast = ferrule.SessionOptions(precision="fast")
    report = ferrule.compare(models.path(name), against="cpu", options=fast, seconds=0)
    assert report, str(report)


def test_quantising_shows_in_the_first_layer():
    int8, original = models.path("yolov8n-qdq"), models.path("yolov8n")
    report = ferrule.compare(int8, against=original, tolerance=1e-3, seconds=0)
    assert not report and report.findings[0].node == "/model.0/conv/Conv"


@pytest.mark.parametrize("made_up", [True, False])
def test_kokoro_amplifies_the_rounding_of_its_spectrum(made_up):
    feeds = None if made_up else models.feeds("kokoro")
    report = ferrule.compare(models.path("kokoro"), feeds, seconds=0)
    assert report.verdict == "differ"
    assert {each.cause for each in report.findings} == {"rounding"}, str(report)
    last = report.findings[-1]  # The inputs decide whether the spectrum or its phase parts first.
    assert "/decoder/decoder/generator/STFT" in [last.node, *last.sources]
    assert report.notes[0].startswith("No node up to there is wrong")
