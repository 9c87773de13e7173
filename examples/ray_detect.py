"""Finds objects in a folder of pictures with Ray, and prints a line of JSON for each picture.

python examples/ray_detect.py demo/shapes.onnx demo/pictures
python examples/ray_detect.py demo/shapes.onnx demo/pictures --address head:6379
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ray

import ferrule.ray


class Detect:
    """Ray makes one of these in each actor, and calls it with batches of files."""

    def __init__(self, model: Any) -> None:
        self.detector = ferrule.Detector(ferrule.ray.load(model))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        lines = [
            json.dumps({"picture": path, **self.find(picture)})
            for path, picture in zip(batch["path"], batch["bytes"], strict=True)
        ]
        return {"line": np.array(lines)}

    def find(self, picture: bytes) -> dict[str, Any]:
        try:
            return {"detections": [found._asdict() for found in self.detector.detect(picture)]}
        except ferrule.InvalidArgument as error:  # One bad file should not end the job.
            return {"error": str(error)}


def detect(
    model: Path, folder: Path, actors: int | None = None, cpus: float = 1, gpus: float = 0
) -> Iterator[str]:
    """The lines, in the order in which they are ready."""
    # Only this node reads "local://", so the others need neither the pictures nor the model.
    pictures = ray.data.read_binary_files(
        f"local://{folder.resolve()}",
        include_paths=True,
        file_extensions=["jpg", "jpeg", "png", "webp", "bmp"],
        num_cpus=0,
        concurrency=2,
    )
    lines = pictures.map_batches(
        Detect,
        fn_constructor_args=[ferrule.ray.put(model)],
        batch_size=4,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=cpus,
        num_gpus=gpus,
    )
    return (row["line"] for row in lines.iter_rows())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--address", help="of a cluster; by default a local Ray is started")
    parser.add_argument("--actors", type=int, help="by default Ray adds them as it needs them")
    parser.add_argument("--cpus", type=float, default=1, help="for each actor")
    parser.add_argument("--gpus", type=float, default=0, help="for each actor")
    arguments = vars(parser.parse_args())
    ferrule.ray.init(arguments.pop("address") or "local")
    for line in detect(**arguments):
        print(line)


if __name__ == "__main__":
    main()
