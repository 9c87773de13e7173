import sys

from ultralytics import YOLO
from ultralytics.utils.checks import check_requirements

model = YOLO(sys.argv[1], task="detect")
result = {
    "boxes": [model(picture, verbose=False)[0].boxes.data.tolist() for picture in sys.argv[2:]],
    # It asks this on a machine with CUDA, and would then install the package.
    "has_gpu_package": check_requirements("onnxruntime-gpu", install=False),
}
