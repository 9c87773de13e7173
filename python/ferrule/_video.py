"""A video's frames, with what is in them."""

import os
import threading
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule import _arguments, _core, _detection, _log
from ferrule._detection import Detection
from ferrule._errors import Closed, InvalidArgument

Path = str | os.PathLike[str]


class Frame(NamedTuple):
    number: int
    """From 0. Dropped frames count."""
    time: float
    """In seconds from the start of the video."""
    pixels: NDArray[np.uint8]
    """[height, width, 3] in the order RGB, with nothing drawn."""
    detections: list[Detection]


class Video:
    """An iterator of frames, from `Detector.detect_video`. Any thread may read or close it."""

    def __init__(
        self,
        detector: _core.Detector,
        video: Path | None,
        camera: int | str | None,
        live: bool,
        skip_damage: bool,
        save: Path | None,
        overwrite: bool,
    ) -> None:
        if (video is None) == (camera is None) or isinstance(video, int):
            raise InvalidArgument("expected either a video's path, or a camera such as camera=0")
        if not isinstance(camera, str | None):
            camera = str(_arguments.whole_number("camera", camera, 0, 999))
        opened = _core.Video(
            detector,
            None if video is None or video == "-" else _arguments.path("video", video),
            camera,
            bool(live),
            bool(skip_damage),
            None if save is None else _arguments.path("save", save),
            bool(overwrite),
        )
        self._video: _core.Video | None = opened
        self._dropped = 0
        self._process = os.getpid()
        # So the saved video is finished also if a loop is left, or the program ends.
        self._finalizer = weakref.finalize(self, _close, opened, self._process)
        for warning in opened.warnings():
            _log.warn(warning)

    @property
    def dropped(self) -> int:
        """The frames that a live source has dropped so far."""
        video = self._video
        return self._dropped if video is None else video.dropped()

    def close(self) -> None:
        """Ends the video early, finishes the saved one, and frees the frames."""
        if (video := self._video) is None:
            return
        try:
            _close(video, self._process)
        finally:
            self._dropped, self._video = video.dropped(), None
            self._finalizer.detach()

    def __iter__(self) -> "Video":
        return self

    def __next__(self) -> Frame:
        if os.getpid() != self._process:
            raise Closed("a video can be read only in the process that opened it")
        if (video := self._video) is None:
            raise StopIteration
        try:
            read = video.read(threading.get_ident() == threading.main_thread().ident)
        except BaseException:
            self.close()
            raise
        if read is None:
            self.close()
            raise StopIteration
        number, time, pixels, found = read
        return Frame(number, time, pixels, _detection.detections(found))

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close(video: _core.Video, process: int) -> None:
    if os.getpid() == process:  # A fork has none of its threads.
        video.close()
