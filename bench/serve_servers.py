"""Starts and stops `ferrule serve` and MLServer, on loopback only."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import tritonclient.http

ROOT = Path(__file__).resolve().parent.parent
FERRULE = ROOT / "build" / "release" / "ferrule"
MLSERVER = ROOT / ".cache" / "mlserver-venv" / "bin" / "mlserver"
HOST = "127.0.0.1"
START_SECONDS = 120


class Server(NamedTuple):
    processes: tuple[psutil.Process, ...]
    http: str
    grpc: str

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self.processes)


def with_workers(pid: int) -> tuple[psutil.Process, ...]:
    process = psutil.Process(pid)
    return process, *process.children(recursive=True)


class Tuning(NamedTuple):
    """How MLServer is set up. The defaults are its own and ONNX Runtime's."""

    workers: int = 1  # Processes that run the model. With 0, the server's own does.
    threads: int = 0  # Of one run. With 0, ONNX Runtime chooses.
    no_spin: bool = False  # Whether idle threads sleep at once, and leave the cores to clients.
    in_thread: bool = False  # Whether runs leave the event loop, and so can overlap.
    batch: int = 0  # Adaptive batching, which needs requests of one shape.
    lean: bool = False  # No access log, metrics or gzip.

    def __str__(self) -> str:
        chosen = {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}
        return " ".join(k if v is True else f"{k}={v}" for k, v in chosen.items()) or "defaults"


@contextmanager
def running(command: list[Path | str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def ferrule(model: Path, *flags: str) -> Iterator[Server]:
    command: list[Path | str] = [FERRULE, "serve", model, "--port", "0", *flags]
    environment = os.environ | {"FERRULE_PYTHON": sys.executable}
    with running(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        ready = re.search(r"http://(\S+) and grpc://(\S+)", process.stdout.readline())
        if not ready:
            raise RuntimeError("`ferrule serve` did not start")
        yield Server(with_workers(process.pid), ready[1], ready[2])


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def is_ready(address: str, model: str) -> bool:
    with suppress(ConnectionError), tritonclient.http.InferenceServerClient(address) as client:
        return bool(client.is_model_ready(model))
    return False


@contextmanager
def mlserver(model: Path, tuning: Tuning) -> Iterator[Server]:
    ports = dict(zip(("http_port", "grpc_port", "metrics_port"), free_ports(3), strict=True))
    settings: dict[str, Any] = {"host": HOST, **ports, "parallel_workers": tuning.workers}
    if tuning.lean:
        settings |= {"debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    model_settings = {
        "name": model.stem,
        "implementation": "bench.mlserver_runtime.OnnxModel",
        "max_batch_size": tuning.batch,
        "max_batch_time": 0.002 if tuning.batch else 0,
        "parameters": {"uri": str(model), "extra": tuning._asdict()},
    }
    environment = os.environ | {"PYTHONPATH": str(ROOT), "ORT_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        Path(folder, "model-settings.json").write_text(json.dumps(model_settings))
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        with running([MLSERVER, "start", "."], **options) as process:
            http, grpc = (f"{HOST}:{ports[port]}" for port in ("http_port", "grpc_port"))
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(http, model.stem):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MLServer did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.1)
            yield Server(with_workers(process.pid), http, grpc)
