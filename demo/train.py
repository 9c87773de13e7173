"""Trains the detector on drawn shapes and writes demo/shapes.onnx.

pip install -r bench/requirements-export.txt
python -m demo.train
"""

from pathlib import Path

import numpy as np
import onnx
import onnxslim
import torch
from torch import Tensor
from torch.nn import functional

from demo import drawing
from demo.network import SIDE, STRIDE, Detector, anchors

MODEL = Path(__file__).resolve().parent / "shapes.onnx"
SEED = 0
PICTURES = 4000
STEPS = 6000
BATCH = 8
PADDING = 114

# The rows of an anchor's target: a box, its label, and how far the anchor is from its centre.
START, END, LABEL, OFF_CENTRE = slice(0, 2), slice(2, 4), 4, 5


def example(rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """A letterboxed picture as bytes [3, SIDE, SIDE], its boxes [n, 4] and their labels."""
    longer = int(rng.integers(SIDE, 2 * SIDE))
    shorter = int(longer * min(1, rng.uniform(0.41, 1.2)))
    width, height = (longer, shorter) if rng.random() < 0.5 else (shorter, longer)
    picture, shapes = drawing.draw(rng, width, height)

    scale = SIDE / longer
    width, height = round(width * scale), round(height * scale)
    left, top = (SIDE - width) // 2, (SIDE - height) // 2
    pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None]
    image = torch.full((3, SIDE, SIDE), PADDING, dtype=torch.uint8)
    image[:, top : top + height, left : left + width] = functional.interpolate(
        pixels, (height, width), mode="bilinear"
    )[0]

    boxes = torch.tensor([shape.box for shape in shapes]) * scale + torch.tensor([left, top] * 2)
    return image, boxes, torch.tensor([shape.label for shape in shapes])


def varied(image: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """An example turned, mirrored and recoloured at random, with its targets [6, anchors]."""
    for _ in range(2):
        if torch.rand(()) < 0.5:
            image = image.flip(2)
            left, top, right, bottom = boxes.T
            boxes = torch.stack([SIDE - right, top, SIDE - left, bottom], dim=1)
        if torch.rand(()) < 0.5:
            image, boxes = image.transpose(1, 2), boxes[:, [1, 0, 3, 2]]
    return image[torch.randperm(3)], assign(boxes, labels)


def assign(boxes: Tensor, labels: Tensor) -> Tensor:
    """Gives each anchor its nearest box. OFF_CENTRE is below 1 where it should report that box."""
    start, end = boxes[:, START, None], boxes[:, END, None]
    allowance = (0.2 * (end - start)).clamp(min=0.75 * STRIDE)
    off_centre, nearest = ((anchors() - (start + end) / 2).abs() / allowance).amax(1).min(0)
    return torch.cat([boxes[nearest].T, labels[nearest][None], off_centre[None]])


def loss(detector: Detector, images: Tensor, targets: Tensor) -> Tensor:
    start, end, logits = detector.corners_and_logits(images)
    true_start, true_end = targets[:, START], targets[:, END]
    shared = (end.minimum(true_end) - start.maximum(true_start)).clamp(min=0).prod(1)
    iou = shared / ((end - start).prod(1) + (true_end - true_start).prod(1) - shared)

    central = targets[:, OFF_CENTRE] < 1
    # Anchors just outside will sometimes fire too. With a good box, suppression removes them.
    near = targets[:, OFF_CENTRE] < 1.7
    scores = torch.zeros_like(logits).scatter(
        1, targets[:, LABEL, None].long(), central[:, None].float()
    )
    class_loss = functional.binary_cross_entropy_with_logits(logits, scores, reduction="sum")
    return class_loss / central.sum() + 5 * (1 - iou[near]).mean()


def train() -> Detector:
    torch.manual_seed(SEED)
    rng = np.random.default_rng(SEED)
    examples = [example(rng) for _ in range(PICTURES)]

    detector = Detector(len(drawing.CLASSES))
    optimiser = torch.optim.AdamW(detector.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, STEPS, pct_start=0.1)
    for step in range(1, STEPS + 1):
        chosen = (varied(*examples[i]) for i in rng.integers(PICTURES, size=BATCH))
        images, targets = map(torch.stack, zip(*chosen, strict=True))
        batch = images.contiguous(memory_format=torch.channels_last) / 255
        error = loss(detector, batch, targets)
        optimiser.zero_grad()
        torch.autograd.backward(error)
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {STEPS}: loss {error.item():.3f}", flush=True)
    return detector.eval()


def export(detector: Detector) -> None:
    torch.onnx.export(
        detector,
        (torch.zeros(1, 3, SIDE, SIDE),),
        MODEL,
        input_names=["images"],
        output_names=["output0"],
        opset_version=17,
        dynamo=False,
    )
    model = onnxslim.slim(onnx.load(MODEL))
    names = dict(enumerate(drawing.CLASSES))
    onnx.helper.set_model_props(
        model, {"task": "detect", "imgsz": str([SIDE, SIDE]), "names": str(names)}
    )
    onnx.save(model, MODEL)


if __name__ == "__main__":
    export(train())
