"""What the parts of the check share: the programs, the models, the clock and the verdict."""

import functools
import json
import os
import subprocess
import tarfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench import accuracy
from bench.models import Array
from gpu_check import networks

LONGEST_COMMAND = 120  # Seconds. One that takes longer has hung.


class Fault(Exception):
    """Something failed. It fills one cell of a table, and the check goes on."""


class OutOfTime(Exception):
    pass


class Harness:
    def __init__(self, bundle: Path, scratch: Path, seconds: float) -> None:
        self.bundle, self.scratch, self.programs = bundle, scratch, scratch / "programs"
        with tarfile.open(bundle / "programs.tar.xz") as archive:
            archive.extractall(self.programs, filter="data")
        self.deadline = time.monotonic() + seconds
        self.faults: list[str] = []
        self.environment = os.environ | {"FERRULE_CACHE": str(scratch / "cache")}
        self.model = functools.cache(self._unpack)
        self.expected = functools.cache(lambda name, seed: self.output(name, "cpu", seed=seed))

    def seconds_left(self) -> float:
        """Raises OutOfTime if there are none."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return left

    def call(self, command: Sequence[object], status: int = 0, **variables: str) -> str:
        """What a command prints, on both streams."""
        words = [str(word) for word in command]
        try:
            done = subprocess.run(
                words,
                env=self.environment | variables,
                timeout=min(self.seconds_left(), LONGEST_COMMAND),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            self.seconds_left()
            raise Fault(f"`{' '.join(words)}` hung") from None
        if done.returncode != status:
            said = done.stdout.strip()[-1000:]
            raise Fault(f"`{' '.join(words)}` ended with {done.returncode}: {said}")
        return done.stdout

    def ferrule(self, *words: object, under: Iterable[str] = (), **variables: str) -> str:
        """A warning is a fault: it means that what ran is not what was asked for."""
        text = self.call([*under, self.programs / "ferrule", *words], 0, **variables)
        if "ferrule: warning:" in text:
            raise Fault(text[text.index("ferrule: warning:") :].splitlines()[0])
        return text

    def json(self, *words: object, **variables: str) -> Any:
        """A driver may print lines of its own around it."""
        text = "\n" + self.ferrule(*words, "--json", **variables)
        return json.JSONDecoder().raw_decode(text, text.index("\n{") + 1)[0]

    def _unpack(self, name: str) -> Path:
        return networks.unpack(self.bundle / "models" / name, self.scratch)

    def inputs(self, name: str, seed: int = 0) -> list[str]:
        """As NAME=FILE."""
        words = []
        for input_name, array in networks.feeds(name, seed).items():
            file = self.scratch / f"{name}-{input_name}-{seed}.npy"
            np.save(file, array)
            words.append(f"{input_name}={file}")
        return words

    def output(self, name: str, device: str, precision: str = "float32", seed: int = 0) -> Array:
        folder = self.scratch / f"{name}-{device}-{precision}-{seed}"
        flags = ["--device", device, "--precision", precision, "--out", folder, "--overwrite"]
        self.ferrule("run", self.model(name), *self.inputs(name, seed), *flags)
        (file,) = folder.iterdir()
        return np.asarray(np.load(file))

    def error(self, name: str, actual: Array, precision: str) -> float:
        """Against the CPU, as a part of the change that another input makes."""
        outputs = [actual, self.expected(name, 0), self.expected(name, 1)]
        if name.startswith("rtdetr") and precision != "float32":
            # Rounding changes a few of the boxes that are chosen, so the typical box is judged.
            got, wanted, other = (accuracy.parts(name, each, outputs[1])[0] for each in outputs)
            typical = np.median(np.abs(got - wanted)) / np.median(np.abs(other - wanted))
            return float(typical if np.isfinite(actual).all() else np.inf)
        return accuracy.relative_error("yolo" if name == networks.DEMO else name, *outputs)

    def bench(
        self, name: str, device: str, precision: str, *flags: object, **variables: str
    ) -> Any:
        inputs = [word for each in self.inputs(name) for word in ("--input", each)]
        choice = ["--device", device, "--precision", precision]
        return self.json("bench", self.model(name), *inputs, *choice, *flags, **variables)
