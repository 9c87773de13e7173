"""`ferrule serve`. The server's libraries are imported only once the flags are known to be good."""

import argparse
import logging
import os
import sys
from pathlib import Path

from ferrule import _command_line, _log
from ferrule._command_line import Parser, UsageError, number, size, whole
from ferrule._device import Device
from ferrule._errors import InvalidArgument, NotFound, Unsupported
from ferrule._serve import process
from ferrule._serve.refusal import log
from ferrule._serve.settings import Settings

_LAST_PORT = 65535

_EPILOG = """Examples:
  ferrule serve model.onnx
  ferrule serve models --device cuda --max-batch 8

It speaks the Open Inference Protocol (KServe v2), so Triton's clients can use it."""


def main(words: list[str]) -> int:
    return _command_line.exit_status(lambda: _serve(_parse(words)))


def _parse(words: list[str]) -> argparse.Namespace:
    parser = Parser("serve", "models...", "Serve models over HTTP and gRPC", _EPILOG)
    add = parser.add
    add("models", "Model files, folders of them, or Triton's folders", nargs="+", type=Path)
    add("--host", "The address to listen on; by default loopback alone", "ADDRESS")
    add("--port", "For HTTP; 0 takes any that is free", "N", type=_port, default=8000)
    add("--grpc-port", "For gRPC; by default the one after --port", "N", type=_port)
    parser.add_list("--allow-host", "A name by which a proxy reaches it on loopback", "NAME")
    add("--poll", "Seconds between looks at the files; 0 means none", "S", type=number, default=1)

    def add_setting(flag: str, about: str, metavar: str) -> None:
        default = getattr(Settings, flag[2:].replace("-", "_"))
        add(flag, about, metavar, type=number if metavar == "S" else whole, default=default)

    add_setting("--max-batch", "Join waiting requests into batches of up to N rows", "N")
    add_setting("--batch-delay", "Seconds for which a request may wait for a fuller batch", "S")
    add_setting("--concurrency", "Runs of one model at once; 0 suits the device", "N")
    add_setting("--max-queue", "The most requests under way for one model", "N")
    add_setting("--timeout", "The most seconds for a request to arrive, wait and run", "S")
    largest = f"{Settings.max_request_bytes >> 20}M"
    add("--max-request-size", "The largest request", "SIZE", type=size, default=largest)

    parser.add_session_flags()
    memory = "The most working memory of one model; by default half of the machine's"
    add("--memory-limit", memory, "SIZE", type=size)
    add("--isolate", "Run each model in a worker process", action="store_true")
    add("--map-weights", "Share a plan's weights with other processes", action="store_true")
    parser.add_list("--custom-ops", "A library of custom operators for ONNX Runtime", "LIBRARY")

    arguments, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        parser.refuse(unknown[0])
    if arguments.grpc_port is None:
        if arguments.port == _LAST_PORT:
            raise UsageError(f"no port comes after {_LAST_PORT}, so give --grpc-port")
        arguments.grpc_port = arguments.port and arguments.port + 1
    return arguments


def _port(text: str) -> int:
    if (port := whole(text)) > _LAST_PORT:
        raise argparse.ArgumentTypeError(f'expected a port up to {_LAST_PORT}, got "{text}"')
    return port


def _settings(arguments: argparse.Namespace) -> Settings:
    try:
        return Settings(
            max_request_bytes=arguments.max_request_size,
            max_queue=arguments.max_queue,
            timeout=arguments.timeout,
            max_batch=arguments.max_batch,
            batch_delay=arguments.batch_delay,
            concurrency=arguments.concurrency,
        )
    except InvalidArgument as error:
        raise UsageError(str(error)) from None


def _serve(arguments: argparse.Namespace) -> int:
    settings = _settings(arguments)
    if missing := [path for path in arguments.models if not path.exists()]:
        raise NotFound(f"there is no file or folder {missing[0]}")
    process.tune()
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    try:
        from ferrule._serve.model import default_memory_limit
        from ferrule._serve.server import Server
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"serve needs {error.name}, which {sys.executable} lacks: "
            'install ferrule with its extra, as in `pip install ".[serve]"`'
        ) from None

    options = _command_line.session_options(arguments)
    options.isolate, options.map_weights = arguments.isolate, arguments.map_weights
    limit = arguments.memory_limit
    options.memory_limit = default_memory_limit() if limit is None else limit
    for library in arguments.custom_ops:
        options.register_custom_ops_library(library)

    logging.basicConfig(format="%(message)s", handlers=[_Lines()])
    log.setLevel(logging.INFO)
    _log.set_default_logger_callback(lambda *entry: log.warning("%s", entry[-1]))
    device = Device(arguments.device, arguments.isolate)
    log.info("running on %s", device.description)
    Server(
        paths=arguments.models,
        device=device,
        options=options,
        settings=settings,
        poll_seconds=arguments.poll,
        host=arguments.host,
        port=arguments.port,
        grpc_port=arguments.grpc_port,
        allowed_hosts=[name.lower() for name in arguments.allow_host],
    ).serve()
    return 0


class _Lines(logging.Handler):
    """A line of standard error for each record, in the form of the other commands."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        _command_line.tell(f"ferrule: {level}{_command_line.printable(self.format(record))}\n")
