"""Makes the pictures of results in docs/images, with the models of demo.train_tasks.

PYTHONPATH=build/release/python python -m demo.illustrate
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import ferrule
from demo import drawing, scenes, task_models

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
WIDTH, HEIGHT = 480, 320
# Scenes that the tiny models get right. Training uses 0.
SEEDS = {"segment": 2, "pose": 1, "obb": 1, "classify": 3}


def save(task: str, model: Path, pixels: NDArray[np.uint8]) -> None:
    with ferrule.Detector(model) as detector:
        drawn = detector.annotate(pixels, detector.detect(pixels))
    Image.fromarray(drawn).save(IMAGES / f"{task}.jpg", quality=88, subsampling=0, optimize=True)


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    wide = np.array(Image.open(drawing.PICTURES / "wide.jpg"))
    save("detect", drawing.PICTURES.parent / "shapes.onnx", wide)
    for task, seed in SEEDS.items():
        name = next(name for name, its in task_models.MODELS.items() if its == task)
        zoom = (HEIGHT if task == "classify" else WIDTH) / task_models.side_of(task)
        picture, _ = scenes.draw(np.random.default_rng(seed), task, WIDTH, HEIGHT, zoom)
        save(task, task_models.path(name), np.array(picture))


if __name__ == "__main__":
    main()
