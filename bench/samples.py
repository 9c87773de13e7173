"""Two real inputs for each trained model, and the calls that ONNX Runtime gets while at work."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn import datasets

from bench import engines, models, tasks
from bench.accuracy import REFERENCE
from bench.engines import Run
from bench.models import Array, Feeds

ROOT = Path(__file__).resolve().parent.parent
MATPLOTLIB_DATA = Path(matplotlib.get_data_path())

# Words, and their phonemes.
UTTERANCES = [
    (
        "The quick brown fox jumps over the lazy dog.",
        "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ.",  # noqa: RUF001
    ),
    (
        "Please open the window and close the door.",
        "plˈiːz ˈəʊpən ðə wˈɪndəʊ and klˈəʊz ðə dˈɔː.",  # noqa: RUF001
    ),
]
PAGES = [
    ["Invoice number 20417", "Twelve brass hinges", "Total due: 386.50"],
    ["Platform 9 is closed", "Trains leave every hour", "Mind the gap"],
]
PROMPTS = [
    "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday. Monday, Tuesday, Wednesday,",
    "The old lighthouse stood at the end of the pier, and every evening its keeper climbed the",
]
# Pairs that mean much the same.
SENTENCES = [
    [
        "A man is playing a guitar on the stage.",
        "The musician performs a song at a concert.",
        "Interest rates rose again this quarter.",
        "The central bank has made borrowing more expensive.",
    ],
    [
        "The cat sleeps on the warm windowsill.",
        "A kitten is taking a nap in the sun.",
        "Simmer the onions until they are soft.",
        "Cook the vegetables slowly over a low heat.",
    ],
]
FILES = {
    "bench/timing.py": "python",
    "src/graph/graph.cc": "cpp",
    "docs/architecture.md": "markdown",
    "Makefile": "makefile",
    "pyproject.toml": "toml",
    "CMakeLists.txt": "cmake",
    "demo/pictures/truth.json": "json",
}


def page(sample: int) -> Image.Image:
    """The lines of PAGES[sample]. One is upside down."""
    font = ImageFont.truetype(MATPLOTLIB_DATA / "fonts" / "ttf" / "DejaVuSans.ttf", 36)
    sheet = Image.new("RGB", (640, 480))
    for row, text in enumerate(PAGES[sample]):
        strip = Image.new("RGB", (640, 160), "white")
        ImageDraw.Draw(strip).text((60, 60), text, "black", font)
        sheet.paste(strip.rotate(180 if row == 2 - sample else 0), (0, 160 * row))
    return sheet


def photograph(sample: int) -> Image.Image:
    """A portrait of Grace Hopper in uniform, or a temple by a lake."""
    if sample == 0:
        return Image.open(MATPLOTLIB_DATA / "sample_data" / "grace_hopper.jpg")
    return Image.fromarray(datasets.load_sample_image("china.jpg"))


def digits(sample: int) -> tuple[Array, Array]:
    """Handwritten digits that the forest has not seen, and what they are."""
    pixels, labels = datasets.load_digits(return_X_y=True)
    return pixels[1 + 2 * sample :: 4], labels[1 + 2 * sample :: 4]


def between_silences(samples: Array) -> Array:
    """With a second of silence at each end."""
    return np.pad(samples, tasks.SPEECH_RATE)


def prompt(sample: int) -> list[int]:
    return list(tasks.tokenizer("distilgpt2").encode(PROMPTS[sample]).ids)


class Call(NamedTuple):
    feeds: Feeds
    outputs: list[Array]


def embed(run: Run, sample: int) -> Array:
    return tasks.embed(run, SENTENCES[sample])


# Each model's job on a sample. One that follows another model starts from the reference's result.
JOBS: dict[str, Callable[[Run, int], Any]] = {
    "ocr-detector": lambda run, sample: tasks.find_lines(run, page(sample)),
    "ocr-classifier": lambda run, sample: [
        tasks.turn_upright(run, line) for line in result("ocr-detector", sample)
    ],
    "ocr-recogniser": lambda run, sample: [
        tasks.read_line(run, line) for line in result("ocr-classifier", sample)
    ],
    "silero-vad": lambda run, sample: [
        tasks.detect_speech(run, between_silences(result("piper", sample))[::skip], 16000 // skip)
        for skip in (1, 2)
    ],
    "magika": lambda run, sample: [
        tasks.name_content(run, (ROOT / file).read_bytes()) for file in list(FILES)[sample::2]
    ],
    "minilm": embed,
    "minilm-fp16": embed,
    "minilm-int8": embed,
    "piper": lambda run, sample: tasks.speak(run, UTTERANCES[sample][1]),
    "whisper-encoder": lambda run, sample: tasks.encode_speech(run, result("piper", sample)),
    "whisper-decoder": lambda run, sample: tasks.transcribe(run, result("whisper-encoder", sample)),
    "distilgpt2": lambda run, sample: tasks.continue_tokens(run, prompt(sample), 24),
    "detr": lambda run, sample: tasks.find_objects(run, photograph(sample)),
    "forest": lambda run, sample: tasks.classify_digits(run, digits(sample)[0]),
}


@functools.cache
def record(name: str, sample: int) -> tuple[Any, list[Call]]:
    run = engines.load(REFERENCE, models.path(name), threads=1)
    made: list[Call] = []

    def recorded(feeds: Feeds) -> list[Array]:
        made.append(Call(feeds, run(feeds)))
        return made[-1].outputs

    return JOBS[name](recorded, sample), made


def result(name: str, sample: int = 0) -> Any:
    """What the model's job gives under the reference engine. Shared: do not modify."""
    return record(name, sample)[0]


def calls(name: str, sample: int = 0) -> list[Call]:
    """The runs that the job makes under the reference engine, in order. Shared: do not modify."""
    return record(name, sample)[1]
