"""The benchmark models: their names, their files and seeded inputs for them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

CACHE = Path(__file__).resolve().parent.parent / ".cache" / "models"

CALIBRATION_SEED = 1000  # Apart from the seeds of the inputs that are measured.

MAIN = (
    "yolov8n",
    "yolov8s",
    "yolo11n",
    "rtdetr-l",
    "resnet50",
    "mobilenetv2",
    "vit-b16",
    "minilm",
)
# Other sizes, architectures and exporters, to show whether speed carries over from the main ones.
EXTRA = (
    "yolov8n-dynamic",
    "resnet18-320",
    "efficientnet-b0",
    "vit-b16-dynamo",
    "distilbert",
    "distilbert-dynamo",
    "resnext50",
    "regnet-y",
    "densenet121",
    "mobilenetv3",
    "convnext-t",
    "swin-t",
)
NAMES = MAIN + EXTRA
# At batch 8, for GPUs.
BATCHED = ("yolov8n-b8", "yolov8s-b8", "rtdetr-l-b8", "resnet50-b8", "minilm-b8")

# Each int8 file, and the float32 model that it comes from.
INT8 = {
    "yolov8n-qdq": "yolov8n",
    "resnet50-qdq": "resnet50",
    "mobilenetv2-qdq": "mobilenetv2",
    "minilm-qdq": "minilm",
    "minilm-st-qint8": "minilm",
    "minilm-st-quint8": "minilm",
    "yolov8s-qdq": "yolov8s",
    "yolo11n-qdq": "yolo11n",
    "vit-b16-qdq": "vit-b16",
    "resnet18-320-qdq": "resnet18-320",
    "efficientnet-b0-qdq": "efficientnet-b0",
    "resnext50-qdq": "resnext50",
    "regnet-y-qdq": "regnet-y",
    "mobilenetv3-qdq": "mobilenetv3",
    "distilbert-qdq": "distilbert",
}

# Models as their users get them, which bench.tasks puts to work on real inputs.
TRAINED = (
    "ocr-detector",
    "ocr-classifier",
    "ocr-recogniser",
    "silero-vad",
    "magika",
    "minilm",
    "minilm-fp16",
    "minilm-int8",
    "piper",
    "whisper-encoder",
    "whisper-decoder",
    "distilgpt2",
    "detr",
    "forest",
)

# The input's name and the side of its square picture. The models not listed here read text.
PICTURE_INPUTS = {
    "yolov8n": ("images", 640),
    "yolov8s": ("images", 640),
    "yolo11n": ("images", 640),
    "rtdetr-l": ("images", 640),
    "resnet50": ("input", 224),
    "mobilenetv2": ("input", 224),
    "vit-b16": ("pixel_values", 224),
    "yolov8n-dynamic": ("images", 640),
    "resnet18-320": ("input", 320),
    "efficientnet-b0": ("input", 224),
    "vit-b16-dynamo": ("pixel_values", 224),
    "resnext50": ("input", 224),
    "regnet-y": ("input", 224),
    "densenet121": ("input", 224),
    "mobilenetv3": ("input", 224),
    "convnext-t": ("input", 224),
    "swin-t": ("input", 224),
}


def select(words: Iterable[str]) -> list[str]:
    """The models that a command line names, singly or as `main`, `extra` or `all`."""
    groups: dict[str, tuple[str, ...]] = {"main": MAIN, "extra": EXTRA, "all": NAMES}
    groups |= {name: (name,) for name in NAMES + BATCHED}
    try:
        return [name for word in words for name in groups[word]]
    except KeyError as unknown:
        raise SystemExit(f"unknown model {unknown}: choose from {', '.join(groups)}") from None


def select_int8(words: Iterable[str]) -> list[str]:
    """The int8 files that a command line names, by their own names or by their models'."""
    chosen = {name for word in words for name in ([word] if word in INT8 else select([word]))}
    return [name for name, source in INT8.items() if chosen & {name, source}]


def path(name: str, suffix: str = ".onnx") -> Path:
    """The file of an exported model, or one that comes with it. Raises if it is not there."""
    file = CACHE / f"{name}{suffix}"
    if not file.exists():
        kind = "trained" if name in TRAINED else "int8" if name in INT8 else "models"
        raise FileNotFoundError(f"{file} is missing: run `python -m bench.export_{kind} {name}`")
    return file


def split_batch(name: str) -> tuple[str, int]:
    """The model's name at batch 1, and its own batch."""
    return (name.removesuffix("-b8"), 8) if name in BATCHED else (name, 1)


def feeds(name: str, seed: int = 0) -> Feeds:
    """Inputs at the benchmark's size: for each of the batch, a picture or 128 tokens."""
    name, batch = split_batch(INT8.get(name, name))
    if name in PICTURE_INPUTS:
        input_name, side = PICTURE_INPUTS[name]
        return {input_name: pictures(batch, side, seed)}
    return sentences(name, [128] * batch, seed=seed)


def pictures(batch: int, side: int, seed: int = 0) -> Array:
    """[batch, 3, side, side] in 0..1, with detail at every scale; `side` is a multiple of 32.

    White noise would not do: it averages out, so deep layers see much the same thing every time.
    """
    rng = np.random.default_rng(seed)
    total = np.zeros((batch, 3, side, side), np.float32)
    for block in (1, 2, 4, 8, 16, 32, side // 4, side // 2):
        noise = rng.standard_normal((batch, 3, side // block, side // block), np.float32)
        total += noise.repeat(block, axis=2).repeat(block, axis=3)
    return np.clip(0.5 + 0.08 * total, 0, 1)


def sentences(name: str, lengths: list[int], padded_to: int | None = None, seed: int = 0) -> Feeds:
    """A text model's inputs: random words, a row per length, padded to `padded_to` if given."""
    first_word, vocabulary = 1000, 30522  # Lower ids are special or unused, and 0 is padding.
    mask = np.arange(padded_to or max(lengths)) < np.array(lengths)[:, None]
    words = np.random.default_rng(seed).integers(first_word, vocabulary, mask.shape, np.int64)
    inputs = {"input_ids": words * mask, "attention_mask": mask.astype(np.int64)}
    if name == "minilm":
        inputs["token_type_ids"] = np.zeros_like(words)
    return inputs
