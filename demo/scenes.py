"""Draws pictures for ultralytics' other tasks: shapes, stick figures and bars, with their truth."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from demo import drawing
from demo.drawing import OVERSAMPLING

Points = NDArray[np.float64]


@dataclass(frozen=True)
class Thing:
    label: int
    polygons: list[Points]  # What is filled.
    keypoints: Points = field(default_factory=lambda: np.empty((0, 2)))
    rotated: tuple[float, ...] = ()  # Centre, width, height and angle.


def towards(angle: float) -> Points:
    return np.array([np.cos(angle), np.sin(angle)])


def stroke(start: Points, end: Points, thickness: float) -> Points:
    x, y = (end - start) / np.hypot(*(end - start)) * thickness / 2
    side = np.array([-y, x])
    return np.array([start + side, end + side, end - side, start - side])


def shape(rng: np.random.Generator, centre: Points, radius: float) -> Thing:
    label = int(rng.integers(len(drawing.CLASSES)))
    return Thing(label, [centre + radius * drawing.vertices(label, rng.uniform(0, 2 * np.pi))])


def bar(rng: np.random.Generator, centre: Points, radius: float) -> Thing:
    """A rectangle or an ellipse."""
    label = int(rng.integers(2))
    angle = rng.uniform(-np.pi / 4, 3 * np.pi / 4)
    sides = radius * np.array([1.8, rng.uniform(0.5, 0.85)])
    unit = drawing.vertices(0, 0) if label else np.sqrt(2) * drawing.vertices(1, np.pi / 4)
    axes = np.array([towards(angle), towards(angle + np.pi / 2)])
    return Thing(label, [centre + unit * sides / 2 @ axes], rotated=(*centre, *sides, angle))


def figure(rng: np.random.Generator, centre: Points, radius: float) -> Thing:
    """Seen from the front, with COCO's 17 points: the nose, and then pairs of left and right."""
    points = np.zeros((17, 2))
    points[0] = 0, -0.68
    for index, side in (1, 1), (2, -1):
        eye, ear, shoulder, elbow, wrist, hip, knee, ankle = np.arange(index, 17, 2)
        points[[eye, ear, shoulder, hip]] = [0.07, -0.76], [0.17, -0.7], [0.2, -0.45], [0.13, 0.1]
        arm, leg = rng.uniform(-0.7, 1.1), rng.uniform(0.9, 1.6)
        points[elbow] = points[shoulder] + 0.33 * towards(arm)
        points[wrist] = points[elbow] + 0.3 * towards(arm + rng.uniform(-0.9, 0.4))
        points[knee] = points[hip] + 0.42 * towards(leg)
        points[ankle] = points[knee] + 0.4 * towards(leg + rng.uniform(-0.1, 0.3))
        points[index::2, 0] *= side
    limbs = [stroke(points[i], points[i + 2], 0.13) for i in (5, 6, 7, 8, 11, 12, 13, 14)]
    head = 0.2 * drawing.vertices(0, 0) + [0, -0.7]
    polygons = [centre + radius * each for each in (head, points[[5, 6, 12, 11]], *limbs)]
    return Thing(0, polygons, centre + radius * points)


@dataclass(frozen=True)
class Subject:
    make: Callable[[np.random.Generator, Points, float], Thing]
    names: tuple[str, ...]
    radii: tuple[float, float]  # In the pixels of the model's input.
    most: int = 8


SUBJECTS = {
    "segment": Subject(shape, drawing.CLASSES, (18, 44)),
    "pose": Subject(figure, ("figure",), (36, 60)),
    "obb": Subject(bar, ("plank", "pebble"), (18, 44)),
    "classify": Subject(shape, drawing.CLASSES, (18, 28), most=1),
}


def draw(
    rng: np.random.Generator, task: str, width: int, height: int, zoom: float = 1
) -> tuple[Image.Image, list[Thing]]:
    """A picture of things that do not overlap, for a model that will shrink it by `zoom`."""
    subject = SUBJECTS[task]
    size = np.array([width, height])
    canvas = drawing.background(rng, (max(width * OVERSAMPLING, 200), height * OVERSAMPLING))
    canvas = canvas.crop((0, 0, width * OVERSAMPLING, height * OVERSAMPLING))
    things = []
    taken: list[tuple[Points, float]] = []
    for _ in range(40):
        radius = zoom * rng.uniform(*subject.radii)
        centre = rng.uniform(radius, size - radius)
        if len(taken) == subject.most or any(
            np.hypot(*(centre - c)) < radius + r for c, r in taken
        ):
            continue
        taken.append((centre, radius))
        things.append(subject.make(rng, centre, radius))
        fill = drawing.contrasting(rng, canvas, centre)
        for polygon in things[-1].polygons:
            ImageDraw.Draw(canvas).polygon((polygon * OVERSAMPLING).ravel().tolist(), fill)
    return canvas.reduce(OVERSAMPLING), things
