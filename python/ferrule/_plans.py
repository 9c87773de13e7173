"""A model and its compiled form, as the bytes of one file."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ferrule import _arguments, _core
from ferrule._device import Device
from ferrule._engine import checked_copy, handles_signals
from ferrule._errors import Error, InvalidArgument
from ferrule._options import GraphOptimizationLevel, SessionOptions

Shapes = Mapping[str, Sequence[int]]


class BuildProblem(NamedTuple):
    """One reason why a model cannot be built."""

    node_index: int | None
    """The node's place in the model's main graph, or that of the node whose function or body
    holds it. None for a problem that is no node's."""
    node: str
    op: str
    reason: str
    unsupported: bool
    """True if the model is valid here, and ferrule cannot run it."""


class BuildError(Error):
    """All that is wrong with a model's graph."""

    def __init__(self, message: str, problems: Iterable[BuildProblem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class Plan(bytes):
    """The bytes of a plan. Whatever takes a model takes these, or a file that holds them."""

    _sources: Sequence[Path] = ()

    @classmethod
    def build(
        cls,
        path_or_bytes: _arguments.Model,
        sess_options: SessionOptions | None = None,
        *,
        device: str | Device = "cpu",
        shapes: Shapes | Iterable[Shapes] = (),
    ) -> "Plan":
        """Compiles a model, or a plan again. Any number of threads may build at once.

        The plan keeps the options' `graph_optimization_level`, `winograd` and `precision`. The
        build fails if the model cannot take `shapes`; the plan serves every shape regardless.
        """
        options = checked_copy(sess_options)
        if options._weights or options._data_files:
            raise InvalidArgument("a plan cannot be built with weights that the options give")
        problems: list[tuple[int | None, str, str, str, bool]] = []
        try:
            data, notes, sources = _core.build_plan(
                _arguments.source(path_or_bytes),
                (device if isinstance(device, Device) else Device(device))._device,
                threads=options.intra_op_num_threads,
                optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                winograd=bool(options.winograd),
                data_folder=None if options.data_folder is None else str(options.data_folder),
                precision=_arguments.precision(options.precision),
                shapes=_shape_sets(shapes),
                operators=[each.native for each in options._operators],
                interruptible=handles_signals(),
                problems=problems,
            )
        except Error as error:
            if not problems:
                raise
            raise BuildError(str(error), map(BuildProblem._make, problems)) from None
        if options.extra_outputs:
            notes.append("a plan does not keep extra_outputs: give them to the session")
        if options._axis_sizes or options._denoted_sizes:
            notes.append("a plan does not keep free dimension overrides: give them to the session")
        for note in notes:
            warnings.warn(note, stacklevel=2)
        plan = cls(data)
        plan._sources = sources
        return plan

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file whole or not at all: on an error, what was at `path` is still there.

        It is no more readable than the model's files, and never replaces an ONNX file or external
        data that it was built from.
        """
        _core.save_plan(self, _arguments.path("path", path), self._sources)

    def __repr__(self) -> str:
        return f"<ferrule.Plan of {len(self)} bytes>"

    __str__ = __repr__


def _shape_sets(shapes: Shapes | Iterable[Shapes]) -> list[dict[str, list[int]]]:
    sets = (
        list(shapes)
        if isinstance(shapes, Iterable) and not isinstance(shapes, Mapping)
        else [shapes]
    )
    checked = []
    for each in sets:
        if not isinstance(each, Mapping) or not all(isinstance(s, Iterable) for s in each.values()):
            raise InvalidArgument(f"shapes: expected lists of sizes by name, got {each!r:.80}")
        checked.append(
            {
                name: [
                    _arguments.whole_number("shapes", size, 0, sys.maxsize) for size in each[name]
                ]
                for name in _arguments.tensor_names("shapes", list(each))
            }
        )
    return checked
