"""Small videos, and a detector whose score tells which frame it was shown."""

import os
import subprocess
from pathlib import Path

import numpy as np
from onnx import helper

from detectors import NAMES, SIDE, outputs_of
from small_models import build, tensor

FFMPEG = os.environ.get("FERRULE_FFMPEG", "ffmpeg")
COUNT = 30
LEVELS = 100 + 4 * np.arange(COUNT)


def ffmpeg(*words, feed=b""):
    command = [FFMPEG, "-loglevel", "error", "-y", *map(str, words)]
    return subprocess.run(command, input=feed, stdout=subprocess.PIPE, check=True).stdout


def brightening(path, *options, rate="25", size=(SIDE, SIDE)):
    """Each frame is grey, at one of LEVELS. No level is lost, unless the options name a codec."""
    frames = np.broadcast_to(np.uint8(LEVELS)[:, None, None], (COUNT, size[1], size[0]))
    source = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "{}x{}".format(*size), "-r", rate]
    options = options or ("-c:v", "ffv1")
    ffmpeg(*source, "-i", "-", *options, f"file:{path}", feed=frames.tobytes())
    return Path(path)


def moving_pattern(path, *options, seconds=3, size="160x120"):
    ffmpeg("-f", "lavfi", "-i", f"testsrc2={size}:25:{seconds}", *options, path)
    return Path(path)


def decoded(path, width, height):
    """All its frames. ffmpeg must find no fault in it."""
    timing = ["-vf", "setpts=N/TB,fps=1"]
    pixels = ffmpeg("-xerror", "-i", path, *timing, "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    return np.frombuffer(pixels, np.uint8).reshape(-1, height, width, 3)


def light_meter(batch=1):
    """Its best box scores 0.9 times the picture's mean."""
    (boxes,) = outputs_of("yolov8").values()
    is_score = np.arange(boxes.shape[1])[:, None] >= 4
    nodes = [
        helper.make_node("Flatten", ["images"], ["flat"]),
        helper.make_node("Unsqueeze", ["flat", "one"], ["row"]),
        helper.make_node("GlobalAveragePool", ["row"], ["mean"]),
        helper.make_node("Mul", ["scores", "mean"], ["scaled"]),
        helper.make_node("Add", ["scaled", "places"], ["output0"]),
    ]
    weights = {"scores": boxes * is_score, "places": boxes * ~is_score, "one": np.int64([1])}
    inputs = [tensor("images", [batch, 3, SIDE, SIDE])]
    outputs = [tensor("output0", [batch, *boxes.shape[1:]])]
    return build(nodes, inputs, outputs, weights, {"names": NAMES})


def level_of(score):
    return round(score / 0.9 * 255)
