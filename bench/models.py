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
# Volumes, video, sound and masks, whose time goes to other operators than the above spend it in.
VARIED = ("unet3d", "mask-rcnn", "r2plus1d", "kokoro", "basic-pitch", "deberta")
# At batch 8, for GPUs.
BATCHED = ("yolov8n-b8", "yolov8s-b8", "rtdetr-l-b8", "resnet50-b8", "minilm-b8")
# With non-maximum suppression in the model, so that sizes depend on the picture.
END_TO_END = ("yolov8n-nms",)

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

# The input's name and the side of its square picture. The others of NAMES read text.
PICTURE_INPUTS = {
    "yolov8n": ("images", 640),
    "yolov8s": ("images", 640),
    "yolo11n": ("images", 640),
    "rtdetr-l": ("images", 640),
    "resnet50": ("input", 224),
    "mobilenetv2": ("input", 224),
    "vit-b16": ("pixel_values", 224),
    "yolov8n-dynamic": ("images", 640),
    "yolov8n-nms": ("images", 640),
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
    """The models that a command line names, singly or by group. `all` is `main` and `extra`."""
    groups: dict[str, tuple[str, ...]] = {
        "main": MAIN,
        "extra": EXTRA,
        "all": NAMES,
        "varied": VARIED,
    }
    groups |= {name: (name,) for name in NAMES + VARIED + BATCHED + END_TO_END}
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
    match name:
        case "unet3d":
            return {"input": volumes(1, 1, 48, 48, seed)}
        case "r2plus1d":
            return {"input": volumes(1, 3, 8, 112, seed)}
        case "mask-rcnn":
            return {"image": pictures(1, 384, seed)[0]}
        case "kokoro":
            return utterance(seed)
        case "basic-pitch":
            return {"serving_default_input_2:0": chord(seed)}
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


def volumes(batch: int, channels: int, depth: int, side: int, seed: int = 0) -> Array:
    """[batch, channels, depth, side, side]: scans or clips, each of a picture that drifts by."""
    wide = pictures(batch, -(-(side + depth) // 32) * 32, seed)[:, :channels]
    return np.stack([wide[..., at : at + side, :side] for at in range(depth)], axis=2)


def utterance(seed: int = 0) -> Feeds:
    """Kokoro's inputs: the phonemes of "Please open the window.", in a seeded voice."""
    words = [58, 54, 156, 51, 68, 16, 156, 31, 58, 42, 56, 16, 81, 83, 16, 65, 156, 102, 56, 46, 31]
    return {
        "input_ids": np.array([[0, *words, 4, 0]], np.int64),
        "style": 0.1 * np.random.default_rng(seed).standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def chord(seed: int = 0) -> Array:
    """basic-pitch's window, two seconds at 22,050 Hz: four notes with overtones, and some hiss."""
    rng = np.random.default_rng(seed)
    seconds = np.arange(43844) / 22050
    pitches = 440 * 2 ** (rng.integers(-24, 12, 4) / 12)
    tones = (np.sin(2 * np.pi * pitch * n * seconds) / n for pitch in pitches for n in (1, 2, 3))
    sound: Array = 0.1 * sum(tones) + rng.normal(0, 0.01, seconds.shape)
    return sound.astype(np.float32)[None, :, None]


def sentences(name: str, lengths: list[int], padded_to: int | None = None, seed: int = 0) -> Feeds:
    """A text model's inputs: random words, a row per length, padded to `padded_to` if given."""
    first_word, vocabulary = 1000, 30522  # Lower ids are special or unused, and 0 is padding.
    mask = np.arange(padded_to or max(lengths)) < np.array(lengths)[:, None]
    words = np.random.default_rng(seed).integers(first_word, vocabulary, mask.shape, np.int64)
    inputs = {"input_ids": words * mask, "attention_mask": mask.astype(np.int64)}
    if name == "minilm":
        inputs["token_type_ids"] = np.zeros_like(words)
    return inputs
