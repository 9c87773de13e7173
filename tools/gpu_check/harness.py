"""What the stages share: the programs, the models with their inputs, and the CPU's results."""

import argparse
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bench import accuracy
from bench.models import Array
from gpu_check import networks
from gpu_check.processes import Output, Processes
from gpu_check.results import Check, Fault, Figures

T = TypeVar("T")

BUNDLE = Path(__file__).resolve().parents[1]

PRECISIONS = ("float32", "tf32", "float16")


def tolerance(model: str, precision: str) -> float:
    """For `Harness.error`, by which a wrong kernel gives about 1."""
    # Each of the larger ones is about three times what one harmless change gives: that RT-DETR
    # chooses one other query, or that the factors are rounded to 11 significant bits.
    if precision == "float32":
        return 0.03 if model.startswith("rtdetr") else 5e-3
    return 0.1 if model.startswith(("resnet", "rtdetr")) else 0.03


class Harness:
    """For any number of threads, once the machine has been examined."""

    def __init__(self, options: argparse.Namespace, processes: Processes) -> None:
        self.options, self.processes, self.scratch = options, processes, processes.scratch
        self.programs = self.scratch / "programs"
        self.devices: dict[str, list[str]] = {}  # Those that opened, and the precisions they have.
        self.seconds = 0.02 if options.quick else 0.5  # For one measurement.
        self._made: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def once(self, key: object, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self.processes.expect_time()
                self._made[key] = make()
            made: T = self._made[key]
            return made

    def checks(
        self, name: str, action: Callable[..., Figures], models: Iterable[str] = ()
    ) -> Iterator[Check]:
        """`action(harness, device, model, precision)`, for each of them.

        The devices take turns, so that each has had its share if the time runs out.
        """
        for model in models or self.options.models:
            for precision in self.options.precisions:
                for device in (each for each, has in self.devices.items() if precision in has):
                    case = (device, model, precision)
                    yield Check(name, functools.partial(action, self, *case), *case)

    def ferrule(self, *words: object, **how: Any) -> Output:
        """A warning is a fault: it means that what ran is not what was asked for."""
        output = self.processes.run([self.programs / "ferrule", *words], **how)
        if "ferrule: warning:" in output.err:
            raise Fault(output.err)
        return output

    def python(self, module: str, *words: object, **how: Any) -> Output:
        """Runs one of the check's modules, with the bundle's ferrule as `onnxruntime`."""
        command = [sys.executable, "-m", f"gpu_check.{module}", *words]
        return self.ferrule("exec", "--", *command, **how)

    def probe(self, *words: object) -> Any:
        return self.processes.run([self.programs / "gpu_probe", *words]).json()

    def bench(self, device: str, model: str, precision: str, *flags: object, **how: Any) -> Any:
        inputs = [word for each in self.inputs(model) for word in ("--input", each)]
        choice = ["--device", device, "--precision", precision]
        words = ["bench", self.model(model), *inputs, *choice, *flags, "--json"]
        return self.ferrule(*words, **how).json()

    def model(self, name: str) -> Path:
        return self.once(name, lambda: networks.unpack(BUNDLE / "models" / name, self.scratch))

    def first_model(self, kind: str) -> str:
        """The first that was asked for of "yolo" or "rtdetr", or else the tiny one."""
        names: list[str] = [*self.options.models, *networks.TINY]
        return next(name for name in names if name.startswith(kind) and name in networks.SINGLE)

    def inputs(self, model: str, seed: int = 0) -> list[str]:
        """As NAME=FILE."""

        def save() -> list[str]:
            words = []
            for name, array in networks.feeds(model, seed).items():
                np.save(file := self.scratch / f"{model}-{name}-{seed}.npy", array)
                words.append(f"{name}={file}")
            return words

        return self.once((model, seed), save)

    def outputs(self, device: str, model: str, precision: str, *seeds: int) -> list[Array]:
        """Of consecutive runs in one session."""
        runs = [word for seed in seeds for word in ("--run", *self.inputs(model, seed))]
        file = self.scratch / f"{model}-{device}-{precision}.npy"
        self.python("outputs", self.model(model), device, precision, file, *runs)
        outputs = list(np.load(file))
        file.unlink()
        return outputs

    def error(self, model: str, actual: Array, seed: int = 0) -> float:
        """Against the CPU, as a part of the change that the other of seeds 0 and 1 makes."""
        on_cpu = self.once((model, "cpu"), lambda: self.outputs("cpu", model, "float32", 0, 1))
        outputs = [actual, on_cpu[seed], on_cpu[1 - seed]]
        if actual.shape != outputs[1].shape or not np.isfinite(actual).all():
            return np.inf
        items = ([each[item : item + 1] for each in outputs] for item in range(len(actual)))
        return max(error_of_one(model, *item) for item in items)


def error_of_one(model: str, *outputs: Array) -> float:
    """Takes the actual output, the expected one, and that for another input."""
    if not model.startswith("rtdetr"):
        return accuracy.relative_error(model, *outputs)

    # A near tie changes which queries are chosen, so nine rows in ten are judged. The last part,
    # the sorted scores, hardly depends on the input.
    def distance(a: Array, b: Array) -> float:
        return float(np.quantile(np.abs(a - b), 0.9))

    parts = zip(*(accuracy.parts(model, each, outputs[1])[:-1] for each in outputs), strict=True)
    return max(distance(got, wanted) / distance(other, wanted) for got, wanted, other in parts)
