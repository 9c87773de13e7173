"""The varied models against ONNX Runtime. `python -m bench.export_models varied` makes them."""

import numpy as np
import onnx
import pytest

from bench import engines, models
from bench.accuracy import REFERENCE, relative_error

TOLERANCE = 5e-3


@pytest.mark.parametrize("name", [name for name in models.VARIED if name != "kokoro"])
def test_every_output_matches_reference(engine, name):
    reference, run = (engines.load(each, models.path(name), 2) for each in (REFERENCE, engine))
    expected, other = (reference(models.feeds(name, seed)) for seed in (0, 1))
    for ours, theirs, moved in zip(run(models.feeds(name)), expected, other, strict=True):
        # Another input gives another number of detections.
        assert relative_error(name, ours, theirs, np.resize(moved, theirs.shape)) < TOLERANCE


def test_kokoro_matches_reference_given_the_same_excitation(engine, tmp_path):
    """The vocoder reads the phases of all but silent bins, which are rounding noise: ONNX Runtime's
    own waveform changes by half without its optimiser. So both engines are fed that spectrum."""
    model, file, feeds = (
        onnx.load(models.path("kokoro")),
        tmp_path / "m.onnx",
        models.feeds("kokoro"),
    )
    readers = [node for node in model.graph.node if "/noise_convs." in node.name]
    (spectrum,) = {node.input[0] for node in readers}
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(spectrum))
    onnx.save(model, file)
    expected, feeds["spectrum"] = engines.load(REFERENCE, file, 2)(feeds)

    model.graph.input.append(
        onnx.helper.make_tensor_value_info(
            "spectrum", onnx.TensorProto.FLOAT, feeds["spectrum"].shape
        )
    )
    for node in readers:
        node.input[0] = "spectrum"
    onnx.save(model, file)
    actual, _ = engines.load(engine, file, 2)(feeds)
    # A seeded voice may be of any loudness, so the yardstick is silence and not another voice.
    assert relative_error("kokoro", actual, expected, np.zeros_like(expected)) < TOLERANCE
