"""The process that one engine runs in. It answers pickled requests until its input ends."""

import copy
import importlib.util
import os
import pickle
import queue
import signal
import threading
import time
from dataclasses import dataclass, field
from typing import IO, Any

import ferrule
from ferrule._compare.graph import Values

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class Settings:
    """Which engine to run, and how."""

    options: "ferrule.SessionOptions"
    """ONNX Runtime takes only their threads."""
    device: "str | ferrule.Device | None"
    """None for ONNX Runtime."""
    custom_ops: list[str] = field(default_factory=list)
    library: str | None = None
    """ONNX Runtime's shared library, in place of the one that is installed."""


class Ferrule:
    def __init__(self, settings: Settings) -> None:
        assert settings.device is not None
        self._settings = settings
        device, options = settings.device, settings.options
        self._device = (
            ferrule.Device(device, options.isolate) if isinstance(device, str) else device
        )
        self.description = f"ferrule {ferrule.__version__} on {self._device.description}"

    def load(self, model: str | bytes, folder: str | None, optimize: bool) -> Any:
        options = copy.copy(self._settings.options)
        options.extra_outputs = []
        if isinstance(model, bytes):
            options.data_folder = folder
        if not optimize:
            options.graph_optimization_level = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
        for library in self._settings.custom_ops:
            options.register_custom_ops_library(library)
        return ferrule.InferenceSession(model, options, device=self._device)


class OrtPackage:
    def __init__(self, settings: Settings) -> None:
        import onnxruntime

        if hasattr(onnxruntime, "ferrule_version"):
            raise ImportError(f"{onnxruntime.__file__} is ferrule's stand-in")
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(4)  # Its errors come as exceptions.
        self._module = onnxruntime
        self._settings = settings
        self.description = f"ONNX Runtime {onnxruntime.__version__} on the CPU"

    def load(self, model: str | bytes, folder: str | None, optimize: bool) -> Any:
        options = self._module.SessionOptions()
        options.intra_op_num_threads = self._settings.options.intra_op_num_threads
        if isinstance(model, bytes) and folder:
            options.add_session_config_entry(DATA_FOLDER, folder)
        if not optimize:
            options.graph_optimization_level = self._module.GraphOptimizationLevel.ORT_DISABLE_ALL
        for library in self._settings.custom_ops:
            options.register_custom_ops_library(library)
        return self._module.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _has_ort_package() -> bool:
    """A mere folder of that name, such as an unpacked release, has no origin."""
    found = importlib.util.find_spec("onnxruntime")
    return bool(found and found.origin)


class Worker:
    """Its methods are the requests."""

    def start(self, settings: Settings) -> str | None:
        """The engine's description. None if ONNX Runtime is not installed."""
        self._engine: Any
        if settings.device is not None:
            self._engine = Ferrule(settings)
        elif not settings.library and _has_ort_package():
            self._engine = OrtPackage(settings)
        else:
            from ferrule._compare import ort_library

            self._engine = ort_library.find(settings)
        return self._engine.description if self._engine else None

    def load(self, model: str | bytes, folder: str | None, optimize: bool) -> None:
        self._session = None  # So that two are never in memory.
        if isinstance(model, bytes) and folder:
            os.chdir(folder)  # Where older releases of ONNX Runtime look for its weights.
        self._session = self._engine.load(model, folder, optimize)

    def run(self, names: list[str] | None, feeds: Values) -> tuple[list[Any], float]:
        """The outputs, and the seconds that they took."""
        assert self._session is not None
        start = time.perf_counter()
        outputs = self._session.run(names, feeds)
        return outputs, time.perf_counter() - start

    def time(
        self, names: list[str], feeds: Values, seconds: float
    ) -> tuple[list[Any], list[float]]:
        """The last run's outputs, and the time of each run."""
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            outputs, taken = self.run(names, feeds)
            times.append(taken)
        return outputs, times


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer.
    # No engine may read the requests or print among the answers.
    pipe, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    worker = Worker()
    while True:
        method, arguments = requests.get()
        answer: tuple[str | None, Any]
        try:
            answer = (None, getattr(worker, method)(*arguments))
        except Exception as error:
            answer = (str(error).strip() or repr(error), None)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del answer, arguments


def _listen(pipe: IO[bytes], requests: "queue.SimpleQueue[Any]") -> None:
    """Ends the process when the parent has gone, also in the middle of a run."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    except Exception as error:
        os.write(2, f"{error!r}\n".encode())
    finally:
        os._exit(1)
