"""`ferrule compare`."""

import argparse
import os
import re
import shutil
import sys
import time
import zipfile
from typing import Any

import numpy as np

import ferrule
from ferrule._command_line import (
    FAILURE,
    Parser,
    UsageError,
    exit_status,
    number,
    printable,
    session_options,
    tell,
    whole,
    write,
)

_EPILOG = """Examples:
  ferrule compare model.onnx
  ferrule compare model.onnx --precision fast --against cpu
  ferrule compare model-int8.onnx --against model.onnx --input images=images.npy

Exits with 0 if the outputs agree, and with 1 if they differ or an engine fails."""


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
            tell(f"\r{line:{self._width}}")
            self._width = len(line)
        else:
            tell(f"ferrule: {line}\n")

    def clear(self) -> None:
        if self._width:
            tell(f"\r{'':{self._width}}\r")


def main(words: list[str]) -> int:
    return exit_status(lambda: _report(_parse(words)))


def _report(arguments: argparse.Namespace) -> int:
    comparison = _compare(arguments)
    if (served := os.environ.get("FERRULE_PRECISION")) and served != arguments.precision:
        comparison.notes.append(
            f"Under `ferrule exec`, FERRULE_PRECISION would choose {served}. To check that, "
            f"give --precision {served}."
        )
    write(sys.stdout, f"{comparison.to_json() if arguments.json else comparison}\n")
    return 0 if comparison else FAILURE


def _parse(words: list[str]) -> argparse.Namespace:
    about = "Check a model's results and speed against ONNX Runtime"
    parser = Parser("compare", "model", about, _EPILOG)
    add, add_list = parser.add, parser.add_list
    add("model", "An ONNX file, an .ort file or a plan")
    add(
        "--against",
        "onnxruntime, cpu (in float32), reference, or another model",
        "BASELINE",
        default="onnxruntime",
    )
    add_list("--input", "Real values, in place of made-up ones", "NAME=FILE.npy")
    add_list("--shapes", "Dynamic inputs' shapes", "NAME:1x3x640x640,...")
    parser.add_session_flags()
    add_list("--custom-ops", "A library of operators for ONNX Runtime, for both sides", "LIBRARY")
    add("--onnxruntime", "Its shared library, in place of the Python package", "LIBRARY")
    add("--tolerance", "The greatest error; by default it suits the precision", "X", type=number)
    add("--seconds", "How long to measure the latencies; 0 skips that", "S", type=number, default=2)
    add("--timeout", "The most seconds for one load or run", "S", type=number, default=600)
    add("--seed", "Picks the made-up inputs", "N", type=whole, default=0)
    add("--json", "Print JSON", action="store_true")
    arguments, unknown = parser.parse_known_args(words)
    if unknown and unknown[0].startswith("-"):
        parser.refuse(unknown[0])
    if unknown:
        parser.refuse(
            unknown[0], f"--{'input' if '.npy' in unknown[0] else 'against'} {unknown[0]}"
        )
    return arguments


def _compare(arguments: argparse.Namespace) -> "ferrule.Comparison":
    names = [each.name for each in ferrule.ModelInfo.read(arguments.model).inputs]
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
            options=session_options(arguments),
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
