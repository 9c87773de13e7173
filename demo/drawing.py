"""Draws pictures of shapes. `python -m demo.drawing` rewrites demo/pictures."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

PICTURES = Path(__file__).resolve().parent / "pictures"
SAMPLE_SIZES = {"wide": (480, 320), "tall": (300, 420), "square": (384, 384), "strip": (500, 211)}
SAMPLE_SEED = 1  # Training uses 0.

# Each outline is its vertices' distances from the centre, at even angles.
OUTLINES = {
    "circle": [1.0] * 64,
    "square": [1.0] * 4,
    "triangle": [1.0] * 3,
    "star": [1.0, 0.45] * 5,
}
CLASSES = tuple(OUTLINES)

OVERSAMPLING = 2  # Pillow does not smooth a polygon's edges.
MIN_CONTRAST = (
    70  # Between a shape and what is behind its centre, in the channel that differs most.
)


@dataclass(frozen=True)
class Shape:
    label: int  # An index into CLASSES.
    box: tuple[float, float, float, float]  # Left, top, right and bottom, in pixels.


def colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(0, 256, 3).tolist())


def background(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Smooth blotches of colour, crossed by a few lines that are not to be detected."""
    rows, columns = rng.integers(1, 7, 2)
    blotches = rng.normal(colour(rng), rng.uniform(5, 50), (rows, columns, 3)).clip(0, 255)
    canvas = Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(0, 6)):
        ends = rng.uniform(0, size, (2, 2))
        pen.line(ends.ravel().tolist(), colour(rng), int(rng.integers(1, max(size) // 100)))
    return canvas


def contrasting(
    rng: np.random.Generator, canvas: Image.Image, centre: NDArray[np.float64]
) -> tuple[int, ...]:
    behind = np.array(canvas.getpixel(tuple((centre * OVERSAMPLING).astype(int).tolist())))
    fill = colour(rng)
    while np.abs(fill - behind).max() < MIN_CONTRAST:
        fill = colour(rng)
    return fill


def vertices(label: int, turn: float) -> NDArray[np.float64]:
    """[n, 2], within the unit circle."""
    distances = np.array(OUTLINES[CLASSES[label]])
    angles = turn + np.linspace(0, 2 * np.pi, len(distances), endpoint=False)
    return np.stack([distances * np.cos(angles), distances * np.sin(angles)], axis=1)


def draw(rng: np.random.Generator, width: int, height: int) -> tuple[Image.Image, list[Shape]]:
    """A picture with one to eight shapes, none of which overlap or leave it.

    The longer side may be up to 2.5 times the shorter.
    """
    size = np.array([width, height])
    canvas = background(rng, (width * OVERSAMPLING, height * OVERSAMPLING))
    shapes = []
    taken: list[tuple[NDArray[np.float64], float]] = []
    for _ in range(rng.integers(6, 16)):
        radius = size.max() * 0.05 * 3.6 ** rng.random()
        centre = rng.uniform(radius, size - radius)
        if len(taken) == 8 or any(np.hypot(*(centre - c)) < radius + r for c, r in taken):
            continue
        taken.append((centre, radius))

        fill = contrasting(rng, canvas, centre)
        label = int(rng.integers(len(CLASSES)))
        outline = centre + radius * vertices(label, rng.uniform(0, 2 * np.pi))
        ImageDraw.Draw(canvas).polygon((outline * OVERSAMPLING).ravel().tolist(), fill)
        (left, top), (right, bottom) = outline.min(axis=0).tolist(), outline.max(axis=0).tolist()
        shapes.append(Shape(label, (left, top, right, bottom)))

    grain = rng.uniform(0, 6) * rng.standard_normal((height, width, 1), np.float32)
    pixels = np.asarray(canvas.reduce(OVERSAMPLING)) + grain
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), shapes


def main() -> None:
    rng = np.random.default_rng(SAMPLE_SEED)
    entries = []
    PICTURES.mkdir(exist_ok=True)
    for name, size in SAMPLE_SIZES.items():
        picture, shapes = draw(rng, *size)
        picture.save(PICTURES / f"{name}.jpg", quality=85)
        rows = ",\n    ".join(
            json.dumps({"name": CLASSES[shape.label], "box": [round(x, 1) for x in shape.box]})
            for shape in shapes
        )
        entries.append(f'  "{name}.jpg": [\n    {rows}\n  ]')
    (PICTURES / "truth.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
