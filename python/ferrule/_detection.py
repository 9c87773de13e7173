"""What a Detector finds."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule._errors import InvalidArgument

if TYPE_CHECKING:
    from ferrule._core import _Found, _Window

Box = tuple[float, float, float, float]


class RotatedBox(NamedTuple):
    """A centre and a size in the picture's pixels, and a clockwise angle in radians."""

    x: float
    y: float
    width: float
    height: float
    angle: float

    @property
    def corners(self) -> NDArray[np.float32]:
        """[4, 2], in their order round the box."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        upright = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) * [self.width, self.height] / 2
        return np.array(upright @ [[cos, sin], [-sin, cos]] + [self.x, self.y], np.float32)


class _Boxed(NamedTuple):
    box: Box
    """Left, top, right and bottom, in the picture's pixels."""
    score: float
    label: int
    """The index of its class."""
    name: str


class Detection(_Boxed):
    """Something found in a picture.

    It is a named tuple of `box`, `score`, `label` and `name`, and unpacks and compares as those
    four. The rest are attributes, which are None unless the model's task gives them.
    """

    _keypoints: NDArray[np.float32] | None = None
    _window: "_Window | None" = None
    _rotated_box: RotatedBox | None = None

    def __new__(
        cls,
        box: Box,
        score: float,
        label: int,
        name: str,
        *,
        keypoints: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        rotated_box: Iterable[float] | None = None,
    ) -> "Detection":
        self = super().__new__(cls, box, score, label, name)
        if keypoints is not None:
            self._keypoints = np.array(keypoints, np.float32, order="C")
            if self._keypoints.shape[1:] != (3,):
                shape = list(self._keypoints.shape)
                raise InvalidArgument(f"keypoints: expected [points, 3], got {shape}")
        if mask is not None:
            pixels = np.array(mask, bool, order="C")
            if pixels.ndim != 2:
                raise InvalidArgument(f"mask: expected [height, width], got {list(pixels.shape)}")
            self._window = 0, 0, pixels, pixels.shape[1], pixels.shape[0]
        if rotated_box is not None:
            self._rotated_box = RotatedBox(*map(float, rotated_box))
        return self

    @property
    def keypoints(self) -> NDArray[np.float32] | None:
        """[points, 3]: x, y and how likely the point is to be in view."""
        return self._keypoints

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """The pixels that it covers, as a new array of the picture's [height, width]."""
        if self._window is None:
            return None
        left, top, pixels, width, height = self._window
        mask = np.zeros((height, width), bool)
        mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return mask

    @property
    def rotated_box(self) -> RotatedBox | None:
        return self._rotated_box

    def _replace(self, /, **fields: Any) -> "Detection":
        """A copy with some of the four fields changed, and the same attributes."""
        copy = super()._replace(**fields)
        vars(copy).update(vars(self))
        return copy

    __replace__ = _replace


def detections(found: "Iterable[_Found]") -> list[Detection]:
    """Of what the extension gives for one picture."""
    results = []
    for box, score, label, name, keypoints, window, rotated_box in found:
        result = Detection(box, score, label, name, rotated_box=rotated_box)
        result._keypoints, result._window = keypoints, window
        results.append(result)
    return results
