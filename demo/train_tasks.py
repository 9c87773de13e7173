"""Trains tiny ultralytics models of each task on drawn scenes, and exports them to .cache/models.

    pip install -r bench/requirements-export.txt
    python -m demo.train_tasks [MODEL ...]

Each takes a few minutes on one thread. What is already there is skipped.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from bench.models import CACHE
from demo import scenes
from demo.task_models import MODELS, exports, side_of

PICTURES = 4000
# The steps, the batch and the highest rate of learning.
USUAL_RECIPE = 1500, 8, 6e-3
RECIPES = {"yolov8-seg": (4000, 8, 6e-3), "yolo11-cls": (2000, 32, 2e-3)}
SCALE = [0.33, 0.125, 1024]  # Half as wide as the smallest that ultralytics has.


def example(rng: np.random.Generator, task: str) -> dict[str, Any]:
    """A picture and its truth, as ultralytics' losses take them."""
    side = min(side_of(task), 128)
    picture, things = scenes.draw(rng, task, side, side)
    truth = {"img": np.array(picture).transpose(2, 0, 1)[None]}
    truth["cls"] = np.array([thing.label for thing in things])
    if task == "obb":
        scale = np.array([side, side, side, side, 1], np.float32)
        truth["bboxes"] = np.array([thing.rotated for thing in things], np.float32) / scale
    elif task != "classify":
        outlines = [np.vstack(thing.polygons) / side for thing in things]
        boxes = [[*(each.min(0) + each.max(0)) / 2, *np.ptp(each, 0)] for each in outlines]
        truth["bboxes"] = np.array(boxes, np.float32)
    if task == "pose":
        points = np.array([thing.keypoints / side for thing in things], np.float32)
        truth["keypoints"] = np.pad(points, [(0, 0), (0, 0), (0, 1)], constant_values=2)
    if task == "segment":
        owners = Image.new("L", picture.size)
        for number, thing in enumerate(things, 1):
            ImageDraw.Draw(owners).polygon(thing.polygons[0].ravel().tolist(), number)
        truth["masks"] = np.array(owners)[None, 2::4, 2::4]
        truth["sem_masks"] = np.r_[0, truth["cls"]][truth["masks"]]
    return truth


def collated(examples: list[dict[str, Any]]) -> dict[str, Any]:
    batch = {key: torch.tensor(np.concatenate([e[key] for e in examples])) for key in examples[0]}
    counts = torch.tensor([len(each["cls"]) for each in examples])
    batch["batch_idx"] = torch.arange(len(examples)).repeat_interleave(counts)
    recoloured = batch["img"][:, torch.randperm(3)] / 255
    batch["img"] = recoloured.contiguous(memory_format=torch.channels_last)
    return batch


def train(name: str, folder: Path) -> Any:
    import ultralytics
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import YAML

    task = MODELS[name]
    names = scenes.SUBJECTS[task].names
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    file = (folder / name.replace("-", "n-")).with_suffix(".yaml")
    YAML.save(file, yaml_model_load(file.name) | {"nc": len(names), "scales": {"n": SCALE}})
    yolo = ultralytics.YOLO(file, task=task)
    network, settings = yolo.model, yolo.model.args
    network.names, network.args = dict(enumerate(names)), get_cfg()
    network.train().to(memory_format=torch.channels_last)
    torch.set_num_threads(1)

    examples = [example(rng, task) for _ in range(PICTURES)]
    steps, size, rate = RECIPES.get(name, USUAL_RECIPE)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for step in range(1, steps + 1):
        batch = collated([examples[i] for i in rng.integers(PICTURES, size=size)])
        error = network.loss(batch)[0].sum()
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"{name}, step {step} of {steps}: loss {error.item():.3f}", flush=True)
    network.args, network.criterion = settings, None
    network.eval().to(memory_format=torch.contiguous_format)
    return yolo


def export(name: str, folder: Path) -> None:
    import ultralytics

    weights = CACHE / f"drawn-{name}.pt"
    if not weights.exists():
        train(name, folder).save(folder / weights.name)
        shutil.move(folder / weights.name, weights)
    for target, settings in exports(name).items():
        if not target.exists():
            # The export is written beside the weights.
            yolo = ultralytics.YOLO(shutil.copy(weights, folder))
            settings = {"imgsz": side_of(MODELS[name]), **settings}
            shutil.move(yolo.export(format="onnx", device="cpu", **settings), target)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train tiny models of ultralytics' tasks.")
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        # Read at import: no network, no pip, and the user's own settings left alone.
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        for name in parser.parse_args().models:
            export(name, Path(folder))


if __name__ == "__main__":
    main()
