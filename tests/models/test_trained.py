"""Trained models on real inputs. `python -m bench.export_trained` makes their files.

Each must give ONNX Runtime's numbers, and do its job.
"""

import numpy as np
import pytest

from bench import engines, models, samples, tasks
from bench.accuracy import relative_error

TOLERANCE = 5e-3
# One value that rounds the other way moves all that follow it, so two right engines differ by as
# much as either does from float32. These have a test of their own.
NARROW = ["minilm-fp16", "minilm-int8"]


@pytest.fixture
def load(engine):
    return lambda name: engines.load(engine, models.path(name))


def joined(results):
    """For each of a model's outputs, its values over all the calls."""
    return [np.concatenate(each, axis=None) for each in zip(*results, strict=True)]


def job_error(name, results):
    """The worst output's error, as a share of how far the other sample moves that output."""
    expected, other = ([call.outputs for call in samples.calls(name, each)] for each in (0, 1))
    assert [[y.shape for y in ys] for ys in results] == [[y.shape for y in ys] for ys in expected]
    return max(
        relative_error(name, ours, theirs, np.resize(moved, theirs.shape))
        for ours, theirs, moved in zip(*map(joined, (results, expected, other)), strict=True)
    )


def replay(run, name):
    return [run(call.feeds) for call in samples.calls(name)]


@pytest.mark.parametrize("name", [name for name in models.TRAINED if name not in NARROW])
def test_every_call_matches_reference(engine, name):
    one, two = (replay(engines.load(engine, models.path(name), each), name) for each in (1, 2))
    assert job_error(name, one) < TOLERANCE
    assert job_error(name, two) < TOLERANCE


@pytest.mark.parametrize("name", NARROW)
def test_a_narrow_type_loses_no_more_than_in_the_reference(load, name):
    ((exact,),) = (call.outputs for call in samples.calls("minilm"))
    ((theirs,),) = (call.outputs for call in samples.calls(name))
    ((ours,),) = replay(load(name), name)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.linalg.norm(ours - exact) < 1.5 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("name", ["silero-vad", "distilgpt2", "forest"])
def test_measure_rejects_one_wrong_value_in_any_output(name):
    *earlier, last = (call.outputs for call in samples.calls(name))
    assert job_error(name, [*earlier, last]) == 0
    for place, everything in enumerate(joined([*earlier, last])):
        wrong = [output.copy() for output in last]
        wrong[place].flat[-1] += max(1, np.ptp(everything) // 20)
        assert job_error(name, [*earlier, wrong]) > TOLERANCE


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_hears_where_piper_speaks(load, rate):
    speech = tasks.speak(load("piper"), samples.UTTERANCES[0][1])
    sound = samples.between_silences(speech)[:: tasks.SPEECH_RATE // rate]
    heard = tasks.detect_speech(load("silero-vad"), sound, rate) > 0.5
    second = 31  # In chunks.
    assert not heard[:second].any()
    assert heard[second:-second].mean() > 0.85
    assert not heard[-second // 2 :].any()


@pytest.mark.parametrize("sample", [0, 1])
def test_whisper_transcribes_what_piper_says(load, sample):
    words, phonemes = samples.UTTERANCES[sample]
    encoded = tasks.encode_speech(load("whisper-encoder"), tasks.speak(load("piper"), phonemes))
    tokens = tasks.transcribe(load("whisper-decoder"), encoded)
    assert tokens == samples.result("whisper-decoder", sample)
    assert tasks.tokenizer("whisper-decoder").decode(tokens).strip() == words


def test_gpt2_continues_as_the_reference_does(load):
    run = load("distilgpt2")
    days, story = (tasks.continue_tokens(run, samples.prompt(each), 24) for each in (0, 1))
    assert [days, story] == [samples.result("distilgpt2", each) for each in (0, 1)]
    assert tasks.tokenizer("distilgpt2").decode(days).startswith(" Thursday, Friday, Saturday")
    # Read all at once, with an empty cache, the same tokens lead to the same next one.
    assert tasks.continue_tokens(run, samples.prompt(1) + story[:-1], 1) == story[-1:]


@pytest.mark.parametrize("sample", [0, 1])
def test_ocr_reads_a_page(load, sample):
    classifier, recogniser = load("ocr-classifier"), load("ocr-recogniser")
    lines = tasks.find_lines(load("ocr-detector"), samples.page(sample))
    text = [tasks.read_line(recogniser, tasks.turn_upright(classifier, line)) for line in lines]
    assert text == samples.PAGES[sample]


def test_magika_names_the_files_of_this_repository(load):
    run = load("magika")
    contents = {file: (samples.ROOT / file).read_bytes() for file in samples.FILES}
    assert {file: tasks.name_content(run, contents[file]) for file in contents} == samples.FILES


def test_detr_finds_a_person_who_wears_a_tie(load):
    found = dict(tasks.find_objects(load("detr"), samples.photograph(0)))
    assert found.keys() == {"person", "tie"}
    left, top, right, bottom = found["tie"]
    assert left < 270 < right < left + 120
    assert top < 430 < bottom < top + 200


@pytest.mark.parametrize("name", ["minilm", *NARROW])
def test_minilm_pairs_sentences_that_mean_the_same(load, name):
    sentences = [sentence for sample in samples.SENTENCES for sentence in sample]
    vectors = tasks.embed(load(name), sentences)
    nearest = (vectors @ vectors.T - np.eye(len(sentences))).argmax(axis=1)
    assert nearest.tolist() == [place ^ 1 for place in range(len(sentences))]


def test_forest_reads_digits_that_it_has_not_seen(load):
    pixels, digits = samples.digits(0)
    assert np.mean(tasks.classify_digits(load("forest"), pixels) == digits) > 0.9
