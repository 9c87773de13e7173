"""Programs that speak, and programs that find speech in what was spoken."""

import json

import numpy as np
import onnx
import pytest
from both_engines import ROOT, on_both
from numpy.testing import assert_allclose

VOICE = [ROOT / ".cache" / "models" / name for name in ("piper.onnx", "piper.json")]
RATE = 16000


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    text = "Please open the window and close the door."
    return on_both(tmp_path_factory.mktemp("speech"), "speak.py", *VOICE, text)


@pytest.fixture
def recording(tmp_path, speech):
    """That speech, between a second of silence at each end."""
    spoken = speech.real["samples"]
    times = np.arange(0, len(spoken), speech.real["rate"] / RATE)
    samples = np.pad(np.interp(times, np.arange(len(spoken)), spoken), RATE).astype(np.float32)
    np.save(tmp_path / "samples.npy", samples)
    return tmp_path / "samples.npy"


def assert_is_the_speech(spans, recording):
    (span,) = spans
    expected = [RATE, len(np.load(recording)) - RATE]
    assert_allclose([span["start"], span["end"]], expected, atol=0.3 * RATE)


def test_piper(speech):
    real, ours, runs = speech
    assert 1 < len(ours["samples"]) / ours["rate"] < 5
    assert_allclose(ours["samples"], real["samples"], rtol=0, atol=1e-3)  # The loudest is 1.
    assert runs == {"cpu": 1}


def test_silero_vad(tmp_path, recording):
    real, ours, runs = on_both(tmp_path, "find_speech.py", recording)
    assert ours["spans"] == real["spans"]
    assert_allclose(ours["probabilities"], real["probabilities"], rtol=0, atol=1e-4)
    assert_is_the_speech(ours["spans"], recording)
    assert runs == {"cpu": 2 * len(ours["probabilities"])}


def test_faster_whispers_detector(tmp_path, recording):
    real, ours, runs = on_both(tmp_path, "faster_whisper_vad.py", recording)
    assert ours["spans"] == real["spans"]
    assert_allclose(ours["probabilities"], real["probabilities"], rtol=0, atol=1e-4)
    assert_is_the_speech(ours["spans"], recording)
    assert runs == {"cpu": 2}


def test_sherpa_onnx_finds_speech(tmp_path, recording):
    real, ours, runs = on_both(tmp_path, "sherpa_vad.py", recording, has_own_copy=True)
    assert ours == real
    assert_is_the_speech(ours, recording)
    assert runs["cpu"] >= len(np.load(recording)) // 512 - 1


def test_sherpa_onnx_speaks(tmp_path):
    """It wants the voice's settings in the model's metadata, and its phonemes in a list."""
    model, settings = onnx.load(VOICE[0]), json.loads(VOICE[1].read_text())
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "voice": settings["espeak"]["voice"],
        "has_espeak": "1",
        "n_speakers": str(settings["num_speakers"]),
        "sample_rate": str(settings["audio"]["sample_rate"]),
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "voice.onnx")
    tokens = [f"{phoneme} {ids[0]}\n" for phoneme, ids in settings["phoneme_id_map"].items()]
    (tmp_path / "tokens.txt").write_text("".join(tokens))
    arguments = "voice.onnx", "tokens.txt", "pliz oʊpən ðə wɪndoʊ ænd kloʊz ðə dɔɹ."  # noqa: RUF001
    real, ours, runs = on_both(tmp_path, "sherpa_speak.py", *arguments, has_own_copy=True)
    assert 1 < len(ours["samples"]) / ours["rate"] < 5
    assert_allclose(ours["samples"], real["samples"], rtol=0, atol=1e-3 * max(real["samples"]))
    assert runs == {"cpu": 1}
