"""The models that demo.train_tasks makes."""

from pathlib import Path

from bench.models import CACHE

# ultralytics' architectures, and their tasks.
MODELS = {
    "yolov8-seg": "segment",
    "yolov8-pose": "pose",
    "yolo11-obb": "obb",
    "yolo11-cls": "classify",
    "yolo26-seg": "segment",
    "yolo26-pose": "pose",
    "yolo26-obb": "obb",
}


def side_of(task: str) -> int:
    return 64 if task == "classify" else 320


def path(name: str) -> Path:
    return CACHE / f"drawn-{name}.onnx"


def exports(name: str) -> dict[Path, dict[str, object]]:
    """Each file of a model, with the arguments of ultralytics' `export`."""
    if name.startswith("yolo26"):
        return {path(name): {"nms": False}}  # Its head that needs no suppression.
    forms: dict[str, dict[str, object]] = {
        "": {},
        "-dynamic": {"dynamic": True},
        "-half": {"quantize": 16},
        "-b3": {"batch": 3},
    }
    if MODELS[name] != "classify":
        forms["-nms"] = {"nms": True}
    return {path(name + form): settings for form, settings in forms.items()}
