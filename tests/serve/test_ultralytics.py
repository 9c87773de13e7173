"""ultralytics finds the same with a Triton address as with the file, in its own process."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from demo import scenes, task_models
from servers import PROGRAM, ROOT, Server

MODELS = {
    ROOT / "demo" / "shapes.onnx": "detect",
    task_models.path("yolov8-seg"): "segment",
    task_models.path("yolov8-seg-half"): "segment",
    task_models.path("yolov8-pose-dynamic"): "pose",
    task_models.path("yolov8-pose-nms"): "pose",
    task_models.path("yolo11-obb"): "obb",
    task_models.path("yolo11-cls"): "classify",
}

PREDICT = """
import json, sys
from ultralytics import YOLO

task, side, picture, *places = sys.argv[1:]
results = [YOLO(at, task).predict(picture, imgsz=int(side), verbose=False)[0] for at in places]
print(json.dumps([result.summary(decimals=9) for result in results]))
"""


@pytest.fixture(scope="module")
def server():
    with Server(*MODELS, "--max-batch", 4) as server:
        yield server


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.stem)
def test_predict(server, model, tmp_path):
    task, picture, side = MODELS[model], ROOT / "demo" / "pictures" / "square.jpg", 256
    if task != "detect":
        picture, side = tmp_path / "scene.png", task_models.side_of(task)
        scenes.draw(np.random.default_rng(0), task, side, side)[0].save(picture)
    addresses = [f"http://{server.http}/{model.stem}", f"grpc://{server.grpc}/{model.stem}"]
    offline = {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(tmp_path),
    }
    command = [sys.executable, "-c", PREDICT, task, str(side), picture, model, *addresses]
    printed = subprocess.check_output([PROGRAM, "exec", "--", *command], env=os.environ | offline)
    in_process, over_http, over_grpc = json.loads(printed.splitlines()[-1])
    assert in_process and not in_process[0]["name"].startswith("class")
    assert over_http == in_process
    assert over_grpc == in_process
