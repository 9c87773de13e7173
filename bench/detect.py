"""`ferrule detect` beside ultralytics on ONNX Runtime, from a folder of pictures to annotated ones.

    python -m bench.detect [--model yolov8n] [--pictures 100]

Both load the same file, decode, detect, draw, and save a JPEG of each picture. Both are timed as
whole processes. ultralytics is also timed without starting Python and importing PyTorch, and the
ratios are against that shorter time.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench import models, processor, report
from bench.ultralytics_peer import photographs, run_ferrule, run_ultralytics


def fill(folder: Path, count: int) -> None:
    """Crops of two photographs, each of at least four fifths of their sides: about 0.7 MP."""
    random = np.random.default_rng(0)
    originals = [Image.open(path) for path in photographs()]
    folder.mkdir()
    for index in range(count):
        picture = originals[index % len(originals)]
        left, top, right, bottom = random.uniform(0, 0.1, 4) * (picture.size * 2)
        crop = picture.crop((left, top, picture.width - right, picture.height - bottom))
        crop.save(folder / f"{index:04}.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `ferrule detect` beside ultralytics.")
    parser.add_argument("--model", default="yolov8n", help="one of the exported detectors")
    parser.add_argument("--pictures", type=int, default=100)
    parser.add_argument("--confidence", type=float, default=0.25)
    arguments = parser.parse_args()
    model = models.path(arguments.model)
    flags = ("--confidence", arguments.confidence)

    with tempfile.TemporaryDirectory() as scratch:
        pictures, saved = Path(scratch, "pictures"), Path(scratch, "ultralytics")
        fill(pictures, arguments.pictures)
        start = time.perf_counter()
        results, baseline = run_ultralytics(model, pictures, "--save", saved, *flags)
        whole = time.perf_counter() - start

        def print_row(name: str, seconds: float, results: list[Any], files: list[Path]) -> None:
            if not len(results) == len(files) == arguments.pictures:
                raise RuntimeError(f"{name} gave {len(results)} results and {len(files)} pictures")
            boxes = sum(len(result["detections"]) for result in results)
            report.print_row([name, f"{seconds:.1f}", str(boxes), f"{baseline / seconds:.2f}"])

        print(f"\n{processor.name()}; {arguments.model}, {arguments.pictures} pictures.\n")
        report.print_header(["Program", "Seconds", "Boxes", "Speed"])
        print_row("ultralytics, with start-up", whole, results, list(saved.glob("*.jpg")))
        print_row("ultralytics, after its imports", baseline, results, list(saved.glob("*.jpg")))
        for kind in ("jpg", "png"):
            out = Path(scratch, kind)
            start = time.perf_counter()
            results = run_ferrule(model, pictures, out, "--format", kind, *flags)
            seconds = time.perf_counter() - start
            print_row(f"ferrule, --format {kind}", seconds, results, list(out.glob(f"*.{kind}")))


if __name__ == "__main__":
    main()
