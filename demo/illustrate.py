"""Makes docs/images and demo/shapes.mp4, with the models of demo.train_tasks.

PYTHONPATH=build/release/python python -m demo.illustrate
"""

import subprocess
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


def save_picture(name: str, pixels: NDArray[np.uint8]) -> None:
    Image.fromarray(pixels).save(IMAGES / f"{name}.jpg", quality=88, subsampling=0, optimize=True)


def save(task: str, model: Path, pixels: NDArray[np.uint8]) -> None:
    with ferrule.Detector(model) as detector:
        save_picture(task, detector.annotate(pixels, detector.detect(pixels)))


def save_video(model: Path, picture: Path) -> None:
    """A pan over the picture, and three of its frames side by side."""
    video = model.with_suffix(".mp4")
    pan = "scale=-2:320,crop=320:320:(iw-ow)*n/49:0,format=yuv420p"
    options = ["-vf", pan, "-frames:v", "50", "-crf", "28", "-movflags", "+faststart"]
    command = ["ffmpeg", "-loglevel", "error", "-y", "-loop", "1", "-i", str(picture), *options]
    subprocess.run([*command, str(video)], check=True)
    with ferrule.Detector(model) as detector:
        frames = list(detector.detect_video(video))[::24]
        drawn = [detector.annotate(frame.pixels, frame.detections) for frame in frames]
    gap = ((0, 0), (4, 4), (0, 0))
    save_picture("video", np.hstack([np.pad(each, gap, constant_values=255) for each in drawn]))


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    shapes, wide = drawing.PICTURES.parent / "shapes.onnx", drawing.PICTURES / "wide.jpg"
    save("detect", shapes, np.array(Image.open(wide)))
    save_video(shapes, wide)
    for task, seed in SEEDS.items():
        name = next(name for name, its in task_models.MODELS.items() if its == task)
        zoom = (HEIGHT if task == "classify" else WIDTH) / task_models.side_of(task)
        picture, _ = scenes.draw(np.random.default_rng(seed), task, WIDTH, HEIGHT, zoom)
        save(task, task_models.path(name), np.array(picture))


if __name__ == "__main__":
    main()
