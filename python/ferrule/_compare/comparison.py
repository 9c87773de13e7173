"""The steps of a comparison."""

import contextlib
import copy
import dataclasses
import functools
import math
import mmap
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule._compare.diagnosis import Diagnosis, Inconclusive, Model, draws, is_random
from ferrule._compare.difference import Tolerance, describe, greatest, measure, proves_little
from ferrule._compare.engine import Engine, EngineFailed
from ferrule._compare.feeds import dtype_of, guesses
from ferrule._compare.graph import Graph, Values
from ferrule._compare.ort_format import OrtFile
from ferrule._compare.report import Comparison, Output, Side
from ferrule._compare.tolerances import tolerance_for
from ferrule._compare.two_models import where_models_part
from ferrule._compare.worker import Settings
from ferrule._device import Device
from ferrule._errors import InvalidArgument, NotFound
from ferrule._model import ModelInfo
from ferrule._options import SessionOptions

Path = str | os.PathLike[str]

BASELINES = {
    "onnxruntime": "ONNX Runtime",
    "cpu": "float32 on the CPU",
    "reference": "the reference device",
}
_ROUNDS = 3  # The sides take turns, so that a busy moment slows both.
_PAUSE = 0.05  # For the other side's threads to stop spinning.


def compare(
    model: Path | bytes,
    inputs: Mapping[str, Any] | None = None,
    *,
    against: Path | bytes = "onnxruntime",
    shapes: Mapping[str, Sequence[int]] | None = None,
    device: str | Device = "cpu",
    options: SessionOptions | None = None,
    custom_ops: Iterable[Path] = (),
    onnxruntime_library: Path | None = None,
    tolerance: float | None = None,
    seconds: float = 2,
    timeout: float = 600,
    seed: int = 0,
    progress: Callable[[str], object] | None = None,
) -> Comparison:
    """Runs `model` on ferrule, with `device` and `options`, and compares it with a baseline.

    `against` is "onnxruntime", "cpu" for ferrule in float32, "reference" for its plain kernels, or
    another model. Inputs that are not given are made up from `seed`, in any `shapes` that are.
    Both sides are timed for `seconds` in all. Each has `timeout` seconds for a load or a run.
    `progress` is told what is going on, several times a second.

    An engine's refusal, crash or hang is a result. Only a wrong argument or file raises an error.
    """
    for name, number in (("tolerance", tolerance or 0), ("seconds", seconds), ("timeout", timeout)):
        if not 0 <= number < math.inf:
            raise InvalidArgument(f"{name}: expected a number from 0, got {number}")
    if not timeout:
        raise InvalidArgument("timeout: expected a number above 0, got 0")
    options = options or SessionOptions()
    libraries = [_existing(each) for each in custom_ops]
    library = _existing(onnxruntime_library) if onnxruntime_library else None
    if library and against != "onnxruntime":
        raise InvalidArgument(
            "expected either ONNX Runtime's library or another baseline, got both"
        )
    with contextlib.ExitStack() as stack:
        # ONNX Runtime starts as many as it is told, which would slow it or exhaust the machine.
        threads = min(options.intra_op_num_threads, os.cpu_count() or 1)
        plain = SessionOptions(intra_op_num_threads=threads)
        run = _Run(stack, Settings(plain, None, libraries, library), timeout, progress)
        ours = _File(model, options.data_folder)
        is_engine = isinstance(against, str) and against in BASELINES
        if isinstance(against, str) and not is_engine and not os.path.exists(against):
            raise NotFound(f'against: expected {", ".join(BASELINES)} or a model, got "{against}"')
        theirs = ours if is_engine else _File(against, None)
        asked = options.precision
        if device == "auto":
            device = Device("auto", isolate=True).name
        lacking = getattr(device, "name", device) == "cpu" and asked in ("tf32", "float16")
        if lacking:  # Or a wide tolerance would pass a precision that never ran.
            options = copy.copy(options)
            options.precision = "float32"
        suited = max(
            (ours.tolerance(options.precision), theirs.tolerance("float32")),
            key=lambda each: each.limit,
        )
        if tolerance is not None:
            suited = dataclasses.replace(suited, limit=tolerance, reason="as given")
        tries = guesses(ours.info, ours.graph, inputs or {}, shapes or {}, seed)
        run.start(
            ours,
            theirs,
            Settings(options, device, libraries),
            str(against) if is_engine else "cpu",
            suited,
        )
        if lacking:
            run.report.notes.append(
                f"The CPU has no {asked}, so ferrule ran in float32. To check {asked}, choose a "
                "GPU as the device."
            )
        run.compare(tries, set(inputs or ()), seconds)
        return run.report


class _File:
    def __init__(self, model: Path | bytes, folder: Path | None) -> None:
        self.info = ModelInfo.read(model)
        self.source = model if isinstance(model, bytes) else os.path.abspath(model)
        self.name = os.path.basename(self.source) if isinstance(self.source, str) else "the model"
        self.folder = os.path.abspath(folder) if folder else None
        data: bytes | memoryview
        if isinstance(self.source, str):
            self.folder = self.folder or os.path.dirname(self.source)
            with open(self.source, "rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            data = self.source
        self.graph: Graph | None = None  # A plan or an .ort file has none that can be cut.
        self._ort: OrtFile | None = None
        with contextlib.suppress(ValueError, RecursionError):
            self._ort = OrtFile(data)
        with contextlib.suppress(ValueError, RecursionError):
            self.graph = None if self._ort else Graph(data, self.folder)

    @property
    def is_random(self) -> bool:
        return is_random(self.graph) if self.graph else any(map(draws, self.info.operators))

    def tolerance(self, precision: str) -> Tolerance:
        return tolerance_for(self.graph or self._ort, list(self.info.operators), precision)


@dataclasses.dataclass
class _Contender:
    side: Side
    engine: Engine
    file: _File
    names: list[str]
    """Its outputs, in the order of the other's."""
    feeds: Values = dataclasses.field(default_factory=dict)
    runs: list[list[Any]] = dataclasses.field(default_factory=list)
    """The outputs of its first run, and of a later one."""
    times: list[float] = dataclasses.field(default_factory=list)

    def model(self) -> Model:
        assert self.file.graph is not None
        self.file.graph.follow_links()
        return Model(self.engine, self.file.graph)


class _Progress:
    def __init__(self, listener: Callable[[str], object] | None) -> None:
        self._listener, self._step = listener, ""

    def __call__(self, step: str = "") -> None:
        """Without a new step, it repeats the last."""
        self._step = step or self._step
        if self._listener:
            self._listener(self._step)


class _Run:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        plain: Settings,
        timeout: float,
        progress: Callable[[str], object] | None,
    ) -> None:
        self._stack, self._plain, self._timeout = stack, plain, timeout
        self._tell = _Progress(progress)

    def start(
        self, ours: _File, theirs: _File, settings: Settings, against: str, tolerance: Tolerance
    ) -> None:
        two = ours is not theirs
        names = _paired(
            [e.name for e in ours.info.outputs], [e.name for e in theirs.info.outputs], "outputs"
        )
        subject = Side(name=ours.name if two else "ferrule")
        baseline = Side(name=theirs.name if two else BASELINES[against])
        if two and subject.name == baseline.name:
            baseline.name = "the other model"
        self._tolerance = tolerance
        self.report = Comparison(
            subject=subject,
            baseline=baseline,
            tolerance=tolerance.limit,
            tolerance_reason=tolerance.reason,
        )
        device = None if against == "onnxruntime" else against
        self._against = against
        self._ours = _Contender(subject, self._engine(subject.name, settings), ours, list(names))
        self._theirs = _Contender(
            baseline, self._plain_engine(baseline.name, device), theirs, list(names.values())
        )
        for each, precision in (
            (self._ours, settings.options.precision),
            (self._theirs, "float32"),
        ):
            each.side.description = each.side.name
            with self._recording(each, "starting"):
                description = each.engine.start() or self._fall_back()
                each.side.description = description + (
                    "" if precision == "float32" else f", precision {precision}"
                )
                if two:
                    each.side.description = f"{each.side.name}, {each.side.description}"
        self.report.notes += [
            f'Only {file.name} has the output "{output.name}".'
            for file, paired in ((ours, self._ours.names), (theirs, self._theirs.names))
            for output in file.info.outputs
            if output.name not in paired
        ]

    def compare(self, tries: Iterable[Values], given: set[str], seconds: float) -> None:
        for each in self._working():
            with self._recording(each, f"loading on {each.side.name}"):
                each.engine.load(each.file.source, each.file.folder)
        self._run_once(tries, given)
        self._time(seconds)
        if len(self._working()) < 2:
            if self._working() == [self._ours] and self._against == "onnxruntime":
                self.report.notes.append(
                    "ferrule runs the model. `--against` takes another baseline: reference, or for "
                    "a plan its .onnx file."
                )
            return
        self._judge(bool(self._ours.feeds.keys() - given))
        if self.report.verdict == "differ":
            try:
                self._diagnose()
            except EngineFailed as failure:
                self.report.notes.append(
                    f"The search for the node stopped. On a part of the graph, {failure}"
                )

    def _fall_back(self) -> str:
        self.report.notes.append(
            "ONNX Runtime is not installed, so the baseline is ferrule's reference device, which "
            "is plain and slow. To compare with ONNX Runtime: pip install onnxruntime"
        )
        self._against = "reference"
        self._theirs.engine.close()
        self._theirs.side.name = BASELINES["reference"]
        self._theirs.engine = self._plain_engine(self._theirs.side.name, "reference")
        return self._theirs.engine.start() or ""

    def _run_once(self, tries: Iterable[Values], given: set[str]) -> None:
        """On the first feeds that either side takes. Without any, the first failure counts."""
        loaded = self._working()
        first: tuple[dict[str, str], list[str | None]] | None = None
        for feeds in tries:
            self.report.inputs = {
                name: describe(value) + ("" if name in given else ", made up")
                for name, value in feeds.items()
            }
            for each in loaded:
                each.side.failure = None
                each.feeds = (
                    feeds
                    if each.file is self._ours.file
                    else _translated(feeds, self._ours.file, each.file)
                )
                with self._recording(each, f"running on {each.side.name}"):
                    outputs, seconds = each.engine.run(each.names, each.feeds)
                    each.runs, each.times = [outputs], [seconds]
            if not loaded or self._working() or not all(each.engine.alive for each in loaded):
                return
            first = first or (self.report.inputs, [each.side.failure for each in loaded])
        assert first is not None
        self.report.inputs = first[0]
        for each, failure in zip(loaded, first[1], strict=True):
            each.side.failure = failure
        if self.report.inputs.keys() - given:
            self.report.notes.append("The made-up inputs may not suit it: try --shapes or --input.")

    def _time(self, seconds: float) -> None:
        if not seconds:
            return
        for turn in range(_ROUNDS):
            for each in self._working():
                if sum(each.times) > 5 * seconds:  # So slow that a warm-up hardly matters.
                    continue
                with self._recording(each, f"timing {each.side.name}"):
                    time.sleep(min(_PAUSE, seconds))
                    outputs, times = each.engine.time(each.names, each.feeds, seconds / _ROUNDS / 2)
                    each.runs[1:] = [outputs]
                    each.times = (each.times if turn else []) + times
        for each in self._working():
            each.side.milliseconds = statistics.median(each.times) * 1000

    def _judge(self, made_up: bool) -> None:
        any_float = self._ours.file is not self._theirs.file
        for index, name in enumerate(self._ours.names):
            expected = self._theirs.runs[0][index]
            runs = [run[index] for run in self._ours.runs]
            found = greatest(
                [measure(got, expected, self._tolerance.quantised, any_float) for got in runs]
            )
            agrees = found.within(self._tolerance)
            if agrees and proves_little(expected):
                advice = ": give real inputs" if made_up else ""
                found = dataclasses.replace(
                    found, note=f"but empty or blank, which proves little{advice}"
                )
            self.report.outputs.append(
                Output(
                    name=name, value=describe(runs[0]), agrees=agrees, **dataclasses.asdict(found)
                )
            )
        self.report.verdict = (
            "agree" if all(each.agrees for each in self.report.outputs) else "differ"
        )

    def _diagnose(self) -> None:
        ours, theirs, report = self._ours, self._theirs, self.report
        differing = [each.name for each in report.outputs if not each.agrees]
        is_drawn = ours.file.is_random or theirs.file.is_random
        if is_drawn and (ours.file is not theirs.file or ours.file.graph is None):
            report.verdict = "failed"
            report.notes.append(
                "The model draws random numbers. Both sides can be given the same ones only if "
                "they run the same .onnx file."
            )
        elif not is_drawn and not self._repeats():
            report.notes.append(f"A later run of {ours.side.name} differs from its first one.")
        elif ours.file.graph is None or theirs.file.graph is None:
            report.notes.append("To find the node, compare the model's .onnx file.")
        elif ours.file is not theirs.file:
            outputs = (differing[0], theirs.names[ours.names.index(differing[0])])
            feeds = (ours.feeds, theirs.feeds)
            found = where_models_part(
                (ours.model(), theirs.model()), feeds, outputs, self._tolerance, self._tell
            )
            if found:
                report.findings.append(found)
            else:
                report.notes.append("No node is named, since the models share no value inside.")
        else:
            referee = None if self._against == "reference" else functools.cache(self._referee)
            diagnosis = Diagnosis(
                ours.model(), theirs.model(), referee, ours.feeds, self._tolerance, self._tell
            )
            try:
                results = dict(zip(ours.names, ours.runs[0], strict=True))
                error = max(each.error for each in report.outputs)
                if diagnosis.explain({name: results[name] for name in differing}, error):
                    report.verdict = "agree"
                    report.outputs = [
                        each
                        if each.agrees
                        else dataclasses.replace(each, agrees=True, note="see below")
                        for each in report.outputs
                    ]
            except Inconclusive:
                report.verdict = "failed"
            finally:
                report.findings += diagnosis.findings
                report.notes += diagnosis.notes

    def _repeats(self) -> bool:
        return measure(self._ours.runs[-1], self._ours.runs[0]).within(self._tolerance)

    def _referee(self) -> Model:
        engine = self._plain_engine(BASELINES["reference"], "reference")
        engine.start()
        return dataclasses.replace(self._ours.model(), engine=engine)

    def _working(self) -> list[_Contender]:
        return [each for each in (self._ours, self._theirs) if not each.side.failure]

    @contextlib.contextmanager
    def _recording(self, contender: _Contender, step: str) -> Iterator[None]:
        self._tell(step)
        try:
            yield
        except EngineFailed as failure:
            contender.side.failure = str(failure)

    def _plain_engine(self, name: str, device: str | None) -> Engine:
        return self._engine(name, dataclasses.replace(self._plain, device=device))

    def _engine(self, name: str, settings: Settings) -> Engine:
        engine = Engine(name, settings, self._timeout, self._tell)
        self._stack.callback(engine.close)
        return engine


def _existing(path: Path) -> str:
    if not os.path.isfile(path):
        raise NotFound(f"there is no file {os.fspath(path)}")
    return os.path.abspath(path)


def _paired(ours: list[str], theirs: list[str], what: str) -> dict[str, str]:
    """By name. Those that are left pair up in order, if there are as many on each side."""
    pairs = {name: name for name in ours if name in theirs}
    left = [[name for name in names if name not in pairs] for names in (ours, theirs)]
    if len(left[0]) == len(left[1]):
        pairs |= dict(zip(left[0], left[1], strict=True))
    if not pairs and (ours or theirs):
        raise InvalidArgument(f"the models' {what} do not match: {ours} and {theirs}")
    return pairs


def _translated(feeds: Values, ours: _File, theirs: _File) -> Values:
    """With the other model's names, and its types of floating point."""
    types = {each.name: each.type for each in theirs.info.inputs}
    translated = {}
    for name, other in _paired([e.name for e in ours.info.inputs], list(types), "inputs").items():
        value, element = feeds[name], types[other].removeprefix("tensor(").removesuffix(")")
        is_float = element in ("float", "double", "float16", "bfloat16")
        translated[other] = np.asarray(value, dtype_of(element)) if is_float else value
    return translated
