"""Pictures in, detections out."""

import copy
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ferrule import _arguments, _core, _detection, _log, _video
from ferrule._detection import Detection
from ferrule._device import Device
from ferrule._errors import InvalidArgument
from ferrule._options import SessionOptions
from ferrule._session import InferenceSession

Self = TypeVar("Self", bound="Detector")
Pixels = NDArray[np.uint8]
Picture = str | os.PathLike[str] | bytes | bytearray | memoryview | Pixels
Names = str | os.PathLike[str] | Mapping[int, str] | Iterable[str]

MAX_SIDE = 16384
MAX_LABEL = 2**31 - 1


class Detector:
    """Finds objects with a YOLO, RT-DETR or DETR model. Many threads may use one at once."""

    def __init__(
        self,
        model: _arguments.Model | InferenceSession,
        sess_options: SessionOptions | None = None,
        *,
        device: str | Device | None = None,
        task: str | None = None,
        layout: str | None = None,
        names: Names | None = None,
        confidence: float = 0.25,
        iou: float = 0.7,
        max_boxes: int = 300,
        size: int | None = None,
    ) -> None:
        """Loads a model from a path or bytes, or takes a session that has.

        `task` and `layout` say what the outputs mean, where shapes and metadata do not. `names`
        takes the place of the metadata's: a file's path, a list, or a dict by index. `size` is the
        side of an input whose size the model leaves open.
        """
        self._settings = (
            _share("confidence", confidence),
            _share("iou", iou),
            _arguments.whole_number("max_boxes", max_boxes, 1, sys.maxsize),
            0 if size is None else _arguments.whole_number("size", size, 1, MAX_SIDE),
            "" if layout is None else _text("layout", layout),
            {} if names is None else _class_names(names),
            "" if task is None else _text("task", task),
        )
        if not isinstance(model, InferenceSession):
            model = InferenceSession(model, sess_options, device=device)
        elif sess_options is not None or device is not None:
            raise InvalidArgument("a session has its own sess_options and device: expected neither")
        self._session = model
        self._load()

    def detect(self, picture: Picture) -> list[Detection]:
        """What is in a picture, the best first.

        A picture is a JPEG, PNG, WebP or BMP file's path or bytes, or an array of uint8:
        [height, width] for grey, or [height, width, channels] in the order RGB. Alpha is dropped.
        """
        return self.detect_batch([picture])[0]

    def detect_batch(self, pictures: Iterable[Picture]) -> list[list[Detection]]:
        """What `detect` finds in each picture, with up to `batch_size` of them in a run."""
        if (
            isinstance(pictures, str | bytes | bytearray | memoryview)
            or not isinstance(pictures, Iterable)
            or getattr(pictures, "ndim", 4) in (2, 3)
        ):
            kind = type(pictures).__name__
            raise InvalidArgument(f"pictures: expected a list of pictures, got one {kind}")
        handles_signals = threading.get_ident() == threading.main_thread().ident
        results: list[list[Detection]] = []
        # A source may fill one array again and again, so those that wait for a batch are copied.
        waits = self.batch_size > 1 and not isinstance(pictures, list | tuple | np.ndarray)
        given = (copy.copy(_given(each)) if waits else _given(each) for each in pictures)
        while batch := list(itertools.islice(given, self.batch_size)):
            results += map(_detection.detections, self._detector.detect(batch, handles_signals))
        return results

    def detect_video(
        self,
        video: _video.Path | None = None,
        *,
        camera: int | str | None = None,
        live: bool = False,
        skip_damage: bool = False,
        save: _video.Path | None = None,
        overwrite: bool = False,
    ) -> _video.Video:
        """The frames of a file, a pipe, "-" for the standard input, or a camera, in order.

        It needs the program ffmpeg. A camera, or any source that is `live`, drops frames rather
        than fall behind. After the frames before any damage, the iterator raises InvalidArgument,
        unless it is to `skip_damage`. `save` names an .mp4, .mov or .mkv file for the annotated
        video.
        """
        return _video.Video(self._detector, video, camera, live, skip_damage, save, overwrite)

    @staticmethod
    def annotate(picture: Picture, detections: Iterable[Detection]) -> Pixels:
        """A new RGB array of the picture, with all that each detection has drawn on it.

        Warns of names that no font can draw.
        """
        pixels, warnings = _core.annotate(_given(picture), [_fields(each) for each in detections])
        for warning in warnings:
            _log.warn(warning)
        return pixels

    @property
    def task(self) -> str:
        """One of detect, segment, pose, obb and classify."""
        return self._detector.task()

    @property
    def batch_size(self) -> int:
        """The most pictures that `detect_batch` puts in one run."""
        return self._detector.batch_size()

    @property
    def layout(self) -> str:
        return self._detector.layout()

    @property
    def names(self) -> dict[int, str]:
        return self._detector.names()

    @property
    def session(self) -> InferenceSession:
        return self._session

    def close(self) -> None:
        """Closes the session. Calls in flight finish, and later ones raise Closed."""
        self._session.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the session's and the class names, and unpickling loads the model again."""
        return {key: value for key, value in vars(self).items() if key != "_detector"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load()

    def _load(self) -> None:
        engine = self._session._sess
        source = engine.source
        folder = os.path.dirname(source) if isinstance(source, str) else ""
        self._detector = _core.Detector(engine.session, *self._settings, folder)


def _share(what: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidArgument(f"{what}: expected a number from 0 to 1, got {value!r:.80}")
    return float(value)


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidArgument(f"{what}: expected text, got {value!r:.80}")
    return value.encode(errors="backslashreplace").decode()


def _label(what: str, value: int) -> int:
    return _arguments.whole_number(what, value, 0, MAX_LABEL)


def _class_names(names: Names) -> dict[int, str]:
    if isinstance(names, str | os.PathLike):
        return _core.read_class_names(_arguments.path("names", names))
    if not isinstance(names, Iterable) or isinstance(names, set | frozenset):
        raise InvalidArgument(f"names: expected a path, a list or a dict, got {names!r:.80}")
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {_label("names", label): _text("names", name) for label, name in pairs}


def _fields(detection: Detection) -> "_core._Found":
    try:
        (left, top, right, bottom), score, label, name = detection
        boxed = (float(left), float(top), float(right), float(bottom)), float(score)
    except (TypeError, ValueError):
        raise InvalidArgument(f"expected a Detection, got {detection!r:.80}") from None
    named = _label("label", label), _text("name", name)
    rest = detection if isinstance(detection, Detection) else Detection(*boxed, *named)
    return *boxed, *named, rest.keypoints, rest._window, rest.rotated_box


def _given(picture: Picture) -> str | bytes | Pixels:
    """A picture as the extension takes it."""
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    if not isinstance(picture, np.ndarray):
        return _arguments.path("picture", picture, expected="a path, bytes or a NumPy array")
    pixels = picture[..., None] if picture.ndim == 2 else picture
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise InvalidArgument(
            "picture: expected uint8 [height, width] or [height, width, 1 to 4 channels], "
            f"got {picture.dtype} {list(picture.shape)}"
        )
    height, width, _ = pixels.shape
    if min(height, width) < 1 or max(height, width) > MAX_SIDE:
        raise InvalidArgument(
            f"expected a picture with sides of 1 to {MAX_SIDE} pixels, got {width}x{height}"
        )
    return np.ascontiguousarray(pixels)
