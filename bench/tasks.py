"""What the trained models are for. Each task takes a model's Run, and does the rest of the job."""

import functools
import json
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage, signal, special
from tokenizers import Tokenizer

from bench import models
from bench.engines import Run
from bench.models import Array, Feeds

Box = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.

SPEECH_RATE = 16000


@functools.cache
def settings(name: str) -> Any:
    return json.loads(models.path(name, ".json").read_text(encoding="utf-8"))


@functools.cache
def tokenizer(name: str) -> Any:
    return Tokenizer.from_file(str(models.path(name, ".json")))


def planes(picture: Image.Image, mean: Any = 0.5, deviation: Any = 0.5) -> Array:
    """[1, 3, height, width], normalised."""
    pixels = (np.asarray(picture.convert("RGB")) / 255 - mean) / deviation
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def speak(piper: Run, phonemes: str) -> Array:
    """Samples at SPEECH_RATE. With the noise scales at zero, they are the same each time."""
    voice = settings("piper")
    ids = [voice["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    feeds: Feeds = {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }
    samples = piper(feeds)[0].ravel()
    return np.asarray(signal.resample_poly(samples, SPEECH_RATE, voice["audio"]["sample_rate"]))


def detect_speech(silero: Run, samples: Array, rate: int = SPEECH_RATE) -> Array:
    """The probability of speech in each 32 ms. A chunk starts with the end of the one before."""
    step, overlap = rate * 32 // 1000, rate * 4 // 1000
    padded = np.pad(samples, (overlap, 0)).astype(np.float32)
    state = np.zeros((2, 1, 128), np.float32)
    found = []
    for start in range(0, len(samples) - step + 1, step):
        chunk = padded[None, start : start + overlap + step]
        chance, state = silero({"input": chunk, "state": state, "sr": np.array(rate, np.int64)})
        found.append(chance.item())
    return np.array(found)


def encode_speech(encoder: Run, samples: Array) -> Array:
    """Whisper's encoding of a log-mel spectrogram of 30 seconds."""
    window, hop = 400, 160
    padded = np.pad(np.pad(samples, (0, 30 * SPEECH_RATE - len(samples))), window // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[:-1:hop]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", window))) ** 2
    levels = np.log10((power @ np.load(models.path("whisper-encoder", ".npy"))).clip(1e-10))
    features = (levels.clip(levels.max() - 8) + 4) / 4
    return encoder({"input_features": np.ascontiguousarray(features.T[None], np.float32)})[0]


def transcribe(decoder: Run, encoded: Array) -> list[int]:
    """Greedy tokens. The first call takes one branch of the model's If, and the rest the other."""
    special_token = tokenizer("whisper-decoder").token_to_id
    prompt = ("startoftranscript", "en", "transcribe", "notimestamps")
    new = [special_token(f"<|{word}|>") for word in prompt]
    names = [
        f"past_key_values.{layer}.{side}.{part}"
        for layer in range(4)
        for side in ("decoder", "encoder")
        for part in ("key", "value")
    ]
    cache = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32))
    tokens: list[int] = []
    while len(tokens) < 64:
        feeds = {
            "input_ids": np.array([new], np.int64),
            "encoder_hidden_states": encoded,
            "use_cache_branch": np.array([bool(tokens)]),
        }
        logits, *present = decoder(feeds | cache)
        # Only the first call computes the encoder's keys and values.
        fresh = zip(names, present, strict=False)
        cache = cache | {name: part for name, part in fresh if "decoder" in name or not tokens}
        new = [int(logits[0, -1].argmax())]
        if new == [special_token("<|endoftext|>")]:
            break
        tokens += new
    return tokens


def continue_tokens(gpt2: Run, prompt: list[int], count: int) -> list[int]:
    """Greedy tokens. The first call reads the prompt, and each of the rest one token."""
    names = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    cache = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    tokens = list(prompt)
    for _ in range(count):
        known = cache[0].shape[2]
        feeds = {
            "input_ids": np.array([tokens[known:]], np.int64),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(known, len(tokens), dtype=np.int64)[None],
        }
        logits, *cache = gpt2(feeds | dict(zip(names, cache, strict=True)))
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def embed(minilm: Run, sentences: list[str]) -> Array:
    """A unit vector for each sentence: the mean of its tokens'."""
    encoded = tokenizer("minilm").encode_batch(sentences)
    longest = max(sum(each.attention_mask) for each in encoded)
    ids = np.array([each.ids[:longest] for each in encoded], np.int64)
    mask = np.array([each.attention_mask[:longest] for each in encoded], np.int64)
    states = minilm({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
    sums = (states * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def find_lines(detector: Run, page: Image.Image) -> list[Image.Image]:
    """The lines of text, cut out, from the top. The page's sides are multiples of 32."""
    regions, _ = ndimage.label(detector({"x": planes(page)})[0][0, 0] > 0.3)
    lines = []
    for rows, columns in ndimage.find_objects(regions):
        margin = 0.75 * (rows.stop - rows.start)  # The detector marks only a line's core.
        corners = np.array([columns.start, rows.start, columns.stop, rows.stop])
        left, top, right, bottom = corners + margin * np.array([-1, -1, 1, 1])
        lines.append(page.crop((left, top, right, bottom)))
    return lines


def turn_upright(classifier: Run, line: Image.Image) -> Image.Image:
    ((_, upside_down),) = classifier({"x": planes(line.resize((192, 48)))})[0]
    return line.rotate(180) if upside_down > 0.5 else line


@functools.cache
def alphabet() -> list[str]:
    """The recogniser's classes, from its metadata. The first is the blank between characters."""
    import onnx

    (characters,) = onnx.load(models.path("ocr-recogniser")).metadata_props
    return ["", *characters.value.splitlines(), " "]


def read_line(recogniser: Run, line: Image.Image) -> str:
    scaled = line.resize((48 * line.width // line.height, 48))
    classes = recogniser({"x": planes(scaled)})[0][0].argmax(axis=1)
    return "".join(alphabet()[each] for each in classes[np.diff(classes, prepend=0) != 0]).strip()


def name_content(magika: Run, content: bytes) -> str:
    """A file's type, from a kilobyte at each end."""
    size, padding = 1024, 256
    start, end = list(content.lstrip()[:size]), list(content.rstrip()[-size:])
    both = start + [padding] * (2 * size - len(start) - len(end)) + end
    scores = magika({"bytes": np.array([both], np.int32)})[0][0]
    return str(settings("magika")["target_labels_space"][scores.argmax()])


def find_objects(detr: Run, photograph: Image.Image) -> list[tuple[str, Box]]:
    """What has a confidence above 0.9. A query's last class is "nothing"."""
    pixels = planes(photograph, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    (logits,), (boxes,) = detr({"pixel_values": pixels})
    found = []
    for query, label in np.argwhere(special.softmax(logits, axis=1)[:, :-1] > 0.9):
        x, y, width, height = boxes[query] * np.tile(photograph.size, 2)
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        found.append((settings("detr")["id2label"][str(label)], box))
    return found


def classify_digits(forest: Run, pixels: Array) -> Array:
    return forest({"X": pixels.astype(np.float32)})[0]
