"""`ferrule compare`."""

import argparse
import contextlib
import difflib
import math
import os
import re
import shutil
import sys
import time
import zipfile
from typing import Any, NoReturn, TextIO, get_args

import numpy as np

import ferrule
from ferrule._compare.report import printable
from ferrule._options import Precision

_FAILURE, _BAD_USAGE, _INTERRUPTED = 1, 2, 130

_EPILOG = """Examples:
  ferrule compare model.onnx
  ferrule compare model.onnx --precision fast --against cpu
  ferrule compare model-int8.onnx --against model.onnx --input images=images.npy

Exits with 0 if the outputs agree, and with 1 if they differ or an engine fails."""


class UsageError(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def print_help(self, file: object = None) -> None:
        _write(sys.stdout, self.format_help())


class Progress:
    """Silent for the first seconds. Then it keeps a line up to date, or in a log adds a few."""

    def __init__(self) -> None:
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._start = time.monotonic()
        self._next = 1.0 if self._terminal else 10.0
        self._width = 0

    def __call__(self, step: str) -> None:
        elapsed = time.monotonic() - self._start
        if elapsed < self._next:
            return
        self._next = elapsed + (0.1 if self._terminal else 10)
        line = f"{elapsed:.0f} s: {printable(step)}"
        if self._terminal:
            line = line[: shutil.get_terminal_size().columns - 1]
            _tell(f"\r{line:{self._width}}")
            self._width = len(line)
        else:
            _tell(f"ferrule: {line}\n")

    def clear(self) -> None:
        if self._width:
            _tell(f"\r{'':{self._width}}\r")


def main(words: list[str]) -> int:
    try:
        arguments = _parse(words)
        comparison = _compare(arguments)
        if (served := os.environ.get("FERRULE_PRECISION")) and served != arguments.precision:
            comparison.notes.append(
                f"Under `ferrule exec`, FERRULE_PRECISION would choose {served}. To check that, "
                f"give --precision {served}."
            )
        _write(sys.stdout, f"{comparison.to_json() if arguments.json else comparison}\n")
    except UsageError as error:
        _tell(f"{printable(str(error))}\nRun with --help for more information.\n")
        return _BAD_USAGE
    except (ferrule.Error, OSError) as error:
        _tell(f"ferrule: error: {printable(str(error))}\n")
        return _FAILURE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0 if comparison else _FAILURE


def _write(stream: TextIO | None, text: str) -> None:
    """A reader that has gone, as `head` does, is no error."""
    if stream is None or stream.closed:
        return
    try:
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        with contextlib.suppress(OSError):
            stream.close()  # Or Python would try again at the exit.
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"cannot write the output: {error.strerror}") from None


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):
        _write(sys.stderr, text)


def _parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(
        prog="ferrule compare",
        usage="%(prog)s [OPTIONS] model",
        description="Check a model's results and speed against ONNX Runtime",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    flags = []

    def add(flag: str, about: str, metavar: str | None = None, **settings: Any) -> None:
        flags.append(flag)
        if metavar:
            settings["metavar"] = metavar
        if isinstance(settings.get("default"), int | str):
            about += " (default: %(default)s)"
        parser.add_argument(flag, help=about, **settings)

    def add_list(flag: str, about: str, metavar: str) -> None:
        add(flag, about, metavar, action="append", default=[])

    add("model", "An ONNX file, an .ort file or a plan")
    add(
        "--against",
        "onnxruntime, cpu (in float32), reference, or another model",
        "BASELINE",
        default="onnxruntime",
    )
    add_list("--input", "Real values, in place of made-up ones", "NAME=FILE.npy")
    add_list("--shapes", "Dynamic inputs' shapes", "NAME:1x3x640x640,...")
    add(
        "--device",
        "cpu, auto, cuda, vulkan, a card such as cuda:1, or reference",
        "NAME",
        default="cpu",
    )
    add(
        "--precision",
        "What the factors of products may be rounded to",
        choices=get_args(Precision),
        default="float32",
    )
    add(
        "--threads",
        "The most threads for one run, on both sides; 0 means all",
        "N",
        type=_whole,
        default=0,
    )
    add("--no-optimize", "Have ferrule run every node as the model has it", action="store_true")
    add("--no-winograd", "Do not use Winograd's convolution", action="store_true")
    add_list("--custom-ops", "A library of operators for ONNX Runtime, for both sides", "LIBRARY")
    add("--onnxruntime", "Its shared library, in place of the Python package", "LIBRARY")
    add("--tolerance", "The greatest error; by default it suits the precision", "X", type=_number)
    add(
        "--seconds", "How long to measure the latencies; 0 skips that", "S", type=_number, default=2
    )
    add("--timeout", "The most seconds for one load or run", "S", type=_number, default=600)
    add("--seed", "Picks the made-up inputs", "N", type=_whole, default=0)
    add("--json", "Print JSON", action="store_true")
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        near = difflib.get_close_matches(unknown[0].partition("=")[0], flags[1:], 1, 0.75)
        if not unknown[0].startswith("-"):
            near = [
                f"--against {unknown[0]}" if ".npy" not in unknown[0] else f"--input {unknown[0]}"
            ]
        advice = f' Did you mean "{near[0]}"?' if near else ""
        raise UsageError(f'"{unknown[0]}" is not expected.{advice}')
    return arguments


def _compare(arguments: argparse.Namespace) -> "ferrule.Comparison":
    names = [each.name for each in ferrule.ModelInfo.read(arguments.model).inputs]
    options = ferrule.SessionOptions(
        intra_op_num_threads=arguments.threads,
        precision=arguments.precision,
        winograd=not arguments.no_winograd,
    )
    if arguments.no_optimize:
        options.graph_optimization_level = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
    progress = Progress()
    try:
        return ferrule.compare(
            arguments.model,
            _inputs(arguments.input, names),
            against=arguments.against,
            shapes=dict(
                _shape(word, names) for each in arguments.shapes for word in each.split(",")
            ),
            device=arguments.device,
            options=options,
            custom_ops=arguments.custom_ops,
            onnxruntime_library=arguments.onnxruntime,
            tolerance=arguments.tolerance,
            seconds=arguments.seconds,
            timeout=arguments.timeout,
            seed=arguments.seed,
            progress=progress,
        )
    finally:
        progress.clear()


def _inputs(words: list[str], names: list[str]) -> dict[str, Any]:
    """Files without a name fill the remaining inputs in the model's order."""
    unnamed = [word for word in words if "=" not in word or os.path.exists(word)]
    named = [word.split("=", 1) for word in words if word not in unnamed]
    files = dict(named)
    left = [name for name in names if name not in files]
    if len(files) < len(named) or len(unnamed) > len(left):
        raise UsageError(f"--input: expected one file at most for each of {', '.join(names)}")
    files.update(zip(left, unnamed, strict=False))
    return {name: _read(path) for name, path in files.items()}


def _read(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.kind in "SU":
            return (np.char.decode(array) if array.dtype.kind == "S" else array).astype(object)
    except OSError as error:
        raise OSError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeError as error:
        raise ferrule.InvalidArgument(f"{path}: expected text in UTF-8: {error}") from None
    except Exception as error:  # NumPy has many kinds for a damaged header.
        cause = str(error)
        if "allow_pickle" in cause:
            cause = "it holds pickled objects. Save strings as `array.astype(str)`"
        elif zipfile.is_zipfile(path):
            cause = "it is an archive. Save each array with `numpy.save`"
        raise ferrule.InvalidArgument(f"{path}: expected a .npy file: {cause}") from None
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _shape(word: str, names: list[str]) -> tuple[str, list[int]]:
    name, colon, sizes = word.rpartition(":")
    if not re.fullmatch(r"([0-9]+(x[0-9]+)*)?", sizes) or not (colon or len(names) == 1):
        raise UsageError(f'--shapes: expected NAME:1x3x640x640, got "{word}"')
    return name if colon else names[0], [int(size) for size in sizes.split("x") if size]


def _number(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f'expected a number from 0, got "{text}"')


def _whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f'expected a whole number from 0, got "{text}"')
    return int(text)
