"""Prints what a GPU has to do for each model: its steps, and the bytes that activations move.

A step's bytes are its inputs and outputs at their stored types, without the weights. The models are
loaded and not run, so a software driver serves as well as a card.
"""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench import models, report

PROGRAM = Path(__file__).resolve().parent.parent / "build" / "release" / "ferrule"
MODELS = ("yolov8n", "yolov8s", "rtdetr-l", "resnet50", "minilm")
PRECISIONS = ("float32", "fast")


@dataclass(frozen=True)
class Counts:
    steps: int
    copies: int
    on_host: int
    megabytes: float | None  # None if the model leaves sizes open.


def count(program: Path, file: Path, device: str, precision: str) -> Counts:
    command = [str(program), "inspect", str(file), "--device", device, "--precision", precision]
    printed = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE).stdout
    steps = [step for step in json.loads(printed)["steps"] if step["kernel"] != "shape"]
    moved = [step["bytes"] for step in steps]
    return Counts(
        steps=len(steps),
        copies=sum(step["kernel"] == "copy" for step in steps),
        on_host=sum(step["device"] == "cpu" for step in steps),
        megabytes=sum(moved) / 1e6 if all(moved) else None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    args = parser.parse_args()

    sizes = [f"MB, {precision}" for precision in PRECISIONS]
    report.print_header(["Model", "Steps", "Copies among them", "On the CPU", *sizes])
    for name in args.models:
        file = models.CACHE / f"{name}.onnx"
        found = [count(args.program, file, args.device, precision) for precision in PRECISIONS]
        steps = (found[0].steps, found[0].copies, found[0].on_host)
        moved = ("open" if each.megabytes is None else f"{each.megabytes:.1f}" for each in found)
        report.print_row([name, *map(str, steps), *moved])


if __name__ == "__main__":
    main()
