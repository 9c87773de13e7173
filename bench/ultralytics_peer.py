"""ultralytics' own `predict` on ONNX Runtime. It runs in the exporters' environment.

    python -m bench.ultralytics_peer MODEL PICTURES [--save FOLDER] [--confidence X]

Prints a line of JSON for each picture, as `ferrule detect --jsonl` does, and then one with the
seconds from the loading of the model to the last result.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import models

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = models.CACHE.parent / "export-venv"
PROGRAM = os.environ.get("FERRULE_PROGRAM", ROOT / "build" / "release" / "ferrule")


def photographs() -> list[Path]:
    """The two that come with ultralytics: people before a bus, and two men in suits."""
    found = sorted(ENVIRONMENT.glob("lib/*/site-packages/ultralytics/assets/*.jpg"))
    if not found:
        raise FileNotFoundError(f"ultralytics is not in {ENVIRONMENT}: run `make models`")
    return found


def json_lines(*command: object) -> list[Any]:
    done = subprocess.run(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{")]


def run_ferrule(model: Path, pictures: Path, out: Path, *flags: object) -> list[Any]:
    return json_lines(PROGRAM, "detect", model, pictures, "--out", out, "--jsonl", *flags)


def run_ultralytics(model: Path, pictures: Path, *flags: object) -> tuple[list[Any], float]:
    """Each picture's result, and the seconds without the start of Python and its imports."""
    python = ENVIRONMENT / "bin" / "python"
    *results, last = json_lines(python, "-m", "bench.ultralytics_peer", model, pictures, *flags)
    return results, last["seconds"]


def predict(model: Path, pictures: Path, confidence: float, save: Path | None) -> None:
    import onnxruntime  # noqa: F401  So that the time below has no imports in it.
    import torchvision  # noqa: F401  With it, ultralytics suppresses boxes faster.
    import ultralytics

    start = time.perf_counter()
    is_rtdetr = model.name.startswith("rtdetr")
    detector = ultralytics.RTDETR(model) if is_rtdetr else ultralytics.YOLO(model, task="detect")
    saving = {"save": True, "project": save.parent, "name": save.name} if save else {}
    for result in detector.predict(pictures, conf=confidence, stream=True, verbose=False, **saving):
        found = [
            {"class": int(label), "score": score, "box": box}
            for *box, score, label in result.boxes.data.tolist()
        ]
        print(json.dumps({"picture": result.path, "detections": found}))
    print(json.dumps({"seconds": time.perf_counter() - start}))


def main() -> None:
    parser = argparse.ArgumentParser(description="Run ultralytics' predict on ONNX Runtime.")
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--save", type=Path, help="a folder for annotated pictures")
    parser.add_argument("--confidence", type=float, default=0.25)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as settings:
        # Read at import: no network, no pip, and the user's own settings left alone.
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=settings)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        predict(arguments.model, arguments.pictures, arguments.confidence, arguments.save)


if __name__ == "__main__":
    main()
