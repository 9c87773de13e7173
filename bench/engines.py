"""ferrule and its peers behind one interface, on the CPU in f32. Each is imported on first use."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from bench.models import Array, Feeds

Run = Callable[[Feeds], list[Array]]

PEERS = ("onnxruntime", "openvino")
NAMES = ("ferrule", *PEERS)

# Both peers report their use unless stopped before import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO uses its stub.


def load(engine: str, model: Path, threads: int = 0) -> Run:
    """A function that runs the model. With 0 threads, the engine chooses how many."""
    if engine == "openvino":
        return load_openvino(model, threads)
    api = import_module(engine)
    options = api.SessionOptions()
    options.intra_op_num_threads = threads
    session = api.InferenceSession(str(model), options)
    return lambda feeds: session.run(None, feeds)


def load_openvino(model: Path, threads: int) -> Run:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # Left alone, it picks bf16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    core = import_module("openvino").Core()
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    # Like the others, it reads the caller's arrays in place and returns new ones.
    return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())


def version(engine: str) -> str:
    return str(import_module(engine).__version__).partition("-")[0]
