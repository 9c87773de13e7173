"""The inner modules of ONNX Runtime that programs import from."""
# ruff: noqa: F401

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state
