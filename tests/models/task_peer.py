"""ultralytics' `predict` for any task, on ONNX Runtime. It runs in the exporters' environment.

    python task_peer.py MODEL SIDE CONFIDENCE FOLDER

Saves an .npz file beside each PNG picture of the folder.
"""

import os
import sys
from pathlib import Path

import numpy as np


def arrays_of(result):
    if result.probs is not None:
        return {"labels": result.probs.top5, "scores": result.probs.top5conf}
    found = result.boxes if result.obb is None else result.obb
    arrays = {"labels": found.cls, "scores": found.conf, "boxes": found.xyxy}
    if result.obb is not None:
        arrays |= {"rotated": found.xywhr, "corners": found.xyxyxyxy}
    if result.keypoints is not None:
        arrays["keypoints"] = result.keypoints.data
    if result.masks is not None:
        arrays["masks"] = result.masks.data.bool()
    return arrays


def main(model, side, confidence, folder):
    # Read at import: no network, no pip, and the user's own settings left alone.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import ultralytics

    yolo = ultralytics.YOLO(model)
    # A dynamic model would get 640, whatever its metadata says.
    settings = {"imgsz": int(side), "conf": float(confidence), "retina_masks": True}
    for path in Path(folder).glob("*.png"):
        (result,) = yolo.predict(path, verbose=False, **settings)
        np.savez(path.with_suffix(".npz"), **arrays_of(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
