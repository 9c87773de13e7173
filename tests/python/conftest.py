import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would upload events from every test.
