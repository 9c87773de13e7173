"""ferrule and its peers behind one interface, on the CPU. Each is imported on first use."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from bench import processor
from bench.models import Array, Feeds

Run = Callable[[Feeds], list[Array]]
Shared = Callable[[], Run]  # One loaded model, which gives each calling thread a Run.

# "float32" holds every engine to it, and "default" leaves each to its own choice. "fast" is the
# default for the peers, and precision="fast" for ferrule.
Precision = Literal["float32", "default", "fast"]

PEERS = ("onnxruntime", "openvino")
NAMES = ("ferrule", *PEERS)

# Both peers report their use unless stopped before import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO uses its stub.


def load(engine: str, model: Path, threads: int = 0, precision: Precision = "float32") -> Run:
    """A function that runs the model. With 0 threads, the engine chooses how many."""
    return share(engine, model, threads, precision)()


def share(engine: str, model: Path, threads: int = 0, precision: Precision = "float32") -> Shared:
    if engine == "openvino":
        return share_openvino(model, threads, precision=precision)
    options = session_options(engine, threads, precision)
    session = import_module(engine).InferenceSession(str(model), options)
    return lambda: lambda feeds: session.run(None, feeds)


def session_options(engine: str, threads: int = 0, precision: Precision = "float32") -> Any:
    """For ferrule or ONNX Runtime."""
    options = import_module(engine).SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # ONNX Runtime's warnings would break up the tables.
    if engine == "ferrule" and precision == "fast":
        options.precision = "fast"
    if engine == "onnxruntime" and not processor.has_vnni():
        # Without VNNI its 8-bit products saturate, unless it is asked for exact sums.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def share_openvino(
    model: Path, threads: int = 0, hint: str = "LATENCY", precision: Precision = "float32"
) -> Shared:
    settings = {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": threads}
    if precision == "float32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"  # Left alone, it picks bf16 where it can.
    compiled = import_module("openvino").Core().compile_model(model, "CPU", settings)

    def for_one_caller() -> Run:
        request = compiled.create_infer_request()
        # Like the others, it reads the caller's arrays in place and returns new ones.
        return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())

    return for_one_caller


def repeat(run: Run, feeds: Feeds, count: int) -> None:
    for _ in range(count):
        run(feeds)


def version(engine: str) -> str:
    return str(import_module(engine).__version__).partition("-")[0]
