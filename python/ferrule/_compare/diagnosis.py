"""Finds the nodes at which two engines part on one model, and why."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._compare.difference import Difference, Tolerance, describe, greatest, is_float, measure
from ferrule._compare.engine import Engine, EngineFailed
from ferrule._compare.graph import Graph, Node, Values
from ferrule._compare.report import Cause, Finding

# These give labels, which they choose, and scores, which must agree.
_CLASSIFIERS = {"ai.onnx.ml.LinearClassifier", "ai.onnx.ml.TreeEnsembleClassifier"}
_CHOOSERS = _CLASSIFIERS | {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"}
_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
_SAMPLERS = {"com.microsoft.Sampling"}  # They draw between the runs of their bodies.
# These round nothing: they pass on elements of their first input.
_MOVERS = {"Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
_MOVERS |= {"Pad", "Tile", "Transpose", "Unsqueeze"}

_MOST_FINDINGS = 8
_STRETCH_BYTES = 2**27  # What the values of one stretch of nodes should come to.
_LONGEST_STRETCH = 128


@dataclass(frozen=True)
class Model:
    """A model on an engine."""

    engine: Engine
    graph: Graph

    def compute(self, wanted: list[str], known: Values, optimize: bool = False) -> Values:
        """Runs a cut of the graph, in place of what the engine had loaded."""
        if not wanted:
            return {}
        wanted = list(dict.fromkeys(wanted))
        model, feeds = self.graph.cut(wanted, known)
        self.engine.load(model, self.graph.folder, optimize)
        return dict(zip(wanted, self.engine.run(None, feeds)[0], strict=True))


def bisect(graph: Graph, name: str, known: Values, differs: Callable[[str], bool | None]) -> str:
    """From a value that differs, an earlier one that does although none that it reads does.

    `differs` gives None for a value that it cannot judge.
    """
    cleared: set[str] = set(known)
    skipped: set[str] = set()
    while True:
        nodes = [node for node in graph.needed_for([name], cleared) if node.operator != "Constant"]
        read = dict.fromkeys(each for node in nodes for each in node.inputs)
        left = [n for node in nodes for n in node.outputs if n in read]
        left = [each for each in left if each not in cleared and each not in skipped]
        if not left:
            return name
        middle = left[len(left) // 2]
        found = differs(middle)
        if found:
            name = middle
        else:
            (skipped if found is None else cleared).add(middle)


class Diagnosis:
    """Values that may rightly differ are *pinned*: both engines go on from the baseline's."""

    def __init__(
        self,
        subject: Model,
        baseline: Model,
        referee: Callable[[], Model] | None,
        feeds: Values,
        tolerance: Tolerance,
        progress: Callable[[str], None],
    ) -> None:
        """`referee` gives a third engine, for a node that the two compute differently."""
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self._subject, self._baseline, self._referee = subject, baseline, referee
        self._graph = subject.graph
        self._feeds = feeds
        self._tolerance = tolerance
        self._node_tolerance = dataclasses.replace(tolerance, limit=tolerance.node_limit)
        self._progress = progress
        self._pins: Values = {}
        self._settled = False  # Whether a finding has ended the search.

    def explain(self, results: Values, error: float) -> bool:
        """Finds why the subject's `results` are off by `error`. True if they are right even so."""
        outputs = list(results)
        nodes = self._graph.needed_for(outputs)
        free = [node for node in nodes if _choices(node)]
        watched = outputs + [name for node in free for name in node.inputs]
        watched += [name for node in free for name in node.outputs if name not in _choices(node)]
        differing = outputs
        if free:
            self._progress("looking for ties and random numbers")
            differing = self._check_free_nodes(free, results, watched)
            if not differing:
                return all(each.cause in ("tie", "random") for each in self.findings)
        # On the way, values stray a little and come back. That explains no gross error.
        notable = max(self._tolerance.limit, min(error, 1) / 100)
        amplified: list[str] = []
        for origins in self._walk(differing, notable):
            self._progress("running both from equal values there")
            self._pin(origins)
            amplified += origins
            ours, theirs = self._run_both(watched + amplified)
            errors = {name: self._measure([name], ours, theirs) for name in ours}
            differing = [
                name
                for name in self._differing(ours, theirs)
                if errors[name].error > notable
                or (name in watched and error < 100 * errors[name].error)
            ]
            if not differing:
                self.notes.append(
                    "No node up to there is wrong: the model is sensitive to rounding. "
                    + self._what_is_left(outputs, ours, theirs)
                )
                return False
        if self._settled:
            return False
        if len(self.findings) < _MOST_FINDINGS:
            self._search_optimised(differing[0])
        else:
            self.notes.append("They part at more nodes. None is wrong alone on equal inputs.")
        return False

    @property
    def _known(self) -> Values:
        return self._feeds | self._pins

    def _pin(self, names: list[str]) -> None:
        self._pins |= self._baseline.compute(names, self._known, optimize=True)

    def _run_both(self, names: list[str]) -> tuple[Values, Values]:
        """With each engine's fusions."""
        names = [name for name in names if name in self._graph.producers]
        sides = (self._subject, self._baseline)
        ours, theirs = (side.compute(names, self._known, optimize=True) for side in sides)
        return ours, theirs

    def _measure(self, names: Iterable[str], ours: Values, theirs: Values) -> Difference:
        quantised = self._tolerance.quantised
        return greatest([measure(ours[n], theirs[n], quantised) for n in names if n in ours])

    def _differing(self, ours: Values, theirs: Values) -> list[str]:
        """Apart from the results of ties and of random nodes."""
        return [
            name
            for name in ours
            if not self._is_excused(name)
            and not self._measure([name], ours, theirs).within(self._tolerance)
        ]

    def _is_excused(self, name: str) -> bool:
        return name in self._pins and name in _choices(self._graph.producers[name])

    def _add(self, node: Node, cause: Cause, text: str, sources: Iterable[Node] = ()) -> None:
        names = [each.name for each in sources]
        finding = Finding(
            node=node.name, operator=node.operator, cause=cause, explanation=text, sources=names
        )
        if finding not in self.findings:
            self.findings.append(finding)

    def _check_free_nodes(self, free: list[Node], outputs: Values, watched: list[str]) -> list[str]:
        """Pins their results, and returns the watched values that differ even so."""
        results = [name for node in free for name in _choices(node)]
        self._pin(results)
        ours, theirs = self._run_both(watched + results)
        if differing := self._differing(ours, theirs):
            return differing
        every = [name for node in free for name in node.outputs]
        alone = self._baseline.compute(every, self._feeds | ours | self._pins)
        for node in free:
            if _is_random(node):
                self._check_random(node, ours, theirs)
            elif not self._chooses_alike(node, ours, alone):
                self._blame(node, self._feeds | ours | self._pins, ours, alone)
            elif not self._measure(node.outputs, ours, theirs).within(self._tolerance):
                self._add(
                    node,
                    "tie",
                    "It chooses among scores that are equal within the tolerance, so either choice "
                    "is right.",
                )
        causes = {each.cause for each in self.findings}
        if "wrong" in causes:
            return []
        if "random" not in causes and not (causes and self._follow_from(results, outputs)):
            self._pins, self.findings = {}, []  # Cutting the graph has hidden a difference.
            return list(outputs)
        self.notes.append(self._what_is_left(list(outputs), ours, theirs))
        return []

    def _follow_from(self, choices: list[str], outputs: Values) -> bool:
        """Whether the baseline, given the subject's choices, has the subject's `outputs`."""
        chosen = self._subject.compute(choices, self._feeds, optimize=True)
        theirs = self._baseline.compute(list(outputs), self._feeds | chosen, optimize=True)
        return self._measure(outputs, outputs, theirs | chosen).within(self._tolerance)

    def _what_is_left(self, outputs: list[str], ours: Values, theirs: Values) -> str:
        left = self._measure([name for name in outputs if not self._is_excused(name)], ours, theirs)
        return f"When both go on from equal values there, the outputs are left with {left}."

    def _check_random(self, node: Node, ours: Values, theirs: Values) -> None:
        if any(describe(ours[name]) != describe(theirs[name]) for name in node.outputs):
            found = self._measure(node.outputs, ours, theirs)
            self._add(node, "wrong", f"Its random result is {found.note}.")
        elif not self._measure(node.outputs, ours, theirs).within(self._tolerance):
            self._add(
                node,
                "random",
                "It draws random numbers, so only the type and shape of its result are compared.",
            )

    def _chooses_alike(self, node: Node, ours: Values, alone: Values) -> bool:
        """On equal inputs. TopK may take any of equal scores, and need not sort."""
        if self._measure(node.outputs, ours, alone).within(self._node_tolerance):
            return True
        if node.operator in _CLASSIFIERS:
            return self._labels_tie(node, ours, alone)
        scores = (self._feeds | ours | self._pins).get(node.inputs[0])
        if node.operator != "TopK" or scores is None or len(node.outputs) != 2:
            return False
        axis = node.integer("axis", -1)
        values, indices = (ours[name] for name in node.outputs)
        expected = alone[node.outputs[0]]
        if (
            indices.shape != expected.shape
            or indices.min() < 0
            or indices.max() >= scores.shape[axis]
        ):
            return False
        if not np.array_equal(np.take_along_axis(scores, indices, axis), values, equal_nan=True):
            return False
        if not node.integer("sorted", 1):
            values, expected = np.sort(values, axis), np.sort(expected, axis)
        distinct = np.diff(np.sort(indices, axis), axis=axis).all()
        return bool(distinct and np.array_equal(values, expected, equal_nan=True))

    def _labels_tie(self, node: Node, ours: Values, alone: Values) -> bool:
        """Whether the scores agree, and are equal for any two labels that the engines part on."""
        if len(node.outputs) != 2:
            return False
        label, score = node.outputs
        columns = {each: index for index, each in enumerate(node.labels())}
        scores, sides = alone[score], (ours[label], alone[label])
        if (
            not self._measure([score], ours, alone).within(self._node_tolerance)
            or any(scores.shape != (*side.shape, len(columns)) for side in sides)
            or any(each not in columns for side in sides for each in side)
        ):
            return False
        rows = np.flatnonzero(sides[0] != sides[1])
        chosen = (scores[rows, [columns[each] for each in side[rows]]] for side in sides)
        return measure(next(chosen), next(chosen)).worst <= self._node_tolerance.limit

    def _walk(self, targets: list[str], notable: float) -> Iterator[list[str]]:
        """Runs both engines through the graph without fusions, a stretch of nodes at a time, and
        checks each node. Where one amplifies rounding, it yields the values in which that began."""
        pins = dict(self._pins)
        nodes = self._graph.needed_for(targets, pins)
        nodes = [node for node in nodes if node.operator != "Constant"]
        last_read = {name: index for index, node in enumerate(nodes) for name in node.inputs}
        ours, theirs = self._known, self._known
        done, length = 0, 16
        while done < len(nodes):
            self._progress(f"checking node {done + 1} of {len(nodes)}")
            stretch = nodes[done : done + length]
            names = [name for node in stretch for name in node.outputs]
            new = self._subject.compute(names, ours)
            size = sum(getattr(value, "nbytes", 0) for value in new.values())
            length = min(
                max(length * _STRETCH_BYTES // (size + 1), 1), 2 * length, _LONGEST_STRETCH
            )
            ours |= new
            theirs |= self._baseline.compute(names, theirs)
            alone = self._baseline.compute(names, ours)  # Each node on the subject's inputs.
            for node in stretch:
                done += 1
                if _draws_inside(node):
                    self.notes.append(
                        f'{node.operator} "{node.name}" draws random numbers inside, so nothing '
                        "after it can be compared."
                    )
                    raise Inconclusive
                right = self._measure(node.outputs, ours, alone).within(self._node_tolerance)
                if not right and node.operator == "If" and self._search_branch(node, ours, alone):
                    self._settled = True
                elif not right and not self._is_unstable(node, ours, alone):
                    self._blame(node, ours, ours, alone)
                    self._settled = True
                if self._settled:
                    return
                apart = self._measure(node.outputs, ours, theirs)
                is_target = not set(node.outputs).isdisjoint(targets)
                parted = not apart.within(self._tolerance) if is_target else apart.error > notable
                if parted and len(self.findings) < _MOST_FINDINGS:
                    origins = self._amplifies(node, ours, theirs) + ([] if right else node.outputs)
                    yield origins
                    # The next stretch starts here, with the baseline's values since the origins.
                    reached = {*origins, *node.outputs}
                    for earlier in nodes[:done]:
                        if not reached.isdisjoint(earlier.inputs):
                            reached.update(earlier.outputs)
                    ours |= {name: theirs[name] for name in reached if name in theirs}
                    break
            ahead = {name for node in nodes[done:] for name in node.outputs} - pins.keys()
            ours, theirs = (
                {n: v for n, v in side.items() if last_read.get(n, -1) >= done and n not in ahead}
                | pins
                for side in (ours, theirs)
            )

    def _search_branch(self, node: Node, ours: Values, alone: Values) -> bool:
        """Searches the body that an If has run, as a model of its own. True if it finds a node."""
        if node.inputs[0] not in ours:
            return False
        graph = self._graph.branch(node, bool(ours[node.inputs[0]]))
        results = {
            inner: ours[outer]
            for inner, outer in zip(graph.outputs, node.outputs, strict=False)
            if inner in graph.producers
            and not self._measure([outer], ours, alone).within(self._node_tolerance)
        }
        if not results:
            return False
        referee = self._referee
        search = Diagnosis(
            Model(self._subject.engine, graph),
            Model(self._baseline.engine, graph),
            None if referee is None else lambda: Model(referee().engine, graph),
            {name: ours[name] for name in node.inputs if name in ours},
            self._node_tolerance,
            self._progress,
        )
        error = self._measure(node.outputs, ours, alone).error
        if search.explain(results, error) or not search.findings:
            return False
        self.findings += search.findings
        self.notes += [f'That is inside If "{node.name}".', *search.notes]
        return True

    def _is_unstable(self, node: Node, ours: Values, alone: Values) -> bool:
        """Whether the last bits of its inputs move its result as far as the engines are apart, as
        in a sum whose terms cancel."""
        random = np.random.default_rng(0)

        def nudged(value: Any) -> Any:
            """Settings and round numbers are exact, and stay."""
            if not isinstance(value, np.ndarray) or not is_float(value) or value.size <= 8:
                return value
            with np.errstate(all="ignore"):
                steps = random.integers(-2, 3, value.shape) * (np.abs(value) % 0.25 != 0)
                return np.asarray(value * (1 + self._tolerance.step * steps), value.dtype)

        apart = self._measure(node.outputs, ours, alone)
        if not np.isfinite(apart.error):
            return False
        inputs = {name: nudged(ours[name]) for name in node.inputs if name in ours}
        moved = self._measure(node.outputs, self._baseline.compute(node.outputs, inputs), alone)
        return bool(np.isfinite(moved.error)) and moved.excess * 10 >= apart.excess

    def _amplifies(self, node: Node, ours: Values, theirs: Values) -> list[str]:
        """Reports it, and returns the values in which the rounding began."""
        origins = []
        for name in node.inputs:
            if self._measure([name], ours, theirs).absolute > 0:
                while (source := self._graph.producers[name]).operator in _MOVERS:
                    if source.inputs[0] not in self._graph.producers:
                        break
                    name = source.inputs[0]
                origins.append(name)
        sources = list(dict.fromkeys(self._graph.producers[name] for name in origins))
        listed = " and ".join(f'{each.operator} "{each.name}"' for each in sources)
        before = self._measure(node.inputs, ours, theirs)
        after = self._measure(node.outputs, ours, theirs)
        verb = "amplifies" if after.error > 2 * before.error else "passes on"
        text = f"It is right on equal inputs, and only {verb} "
        if sources:
            text += f"the rounding of {listed}. Its inputs: {before}."
        else:
            text += "its own rounding, to which its result is sensitive."
        self._add(node, "rounding", f"{text} Its result: {after}.", sources)
        return origins or node.outputs

    def _blame(self, node: Node, inputs: Values, ours: Values, alone: Values) -> None:
        found = self._measure(node.outputs, ours, alone)
        if node.inside:
            self._add(
                node,
                "wrong",
                f"It differs on equal inputs: {found}. One of the {len(node.inside)} nodes "
                "inside it is wrong, or amplifies rounding.",
            )
            return
        text = f"It is wrong on equal inputs: {found}."
        if self._referee:
            inputs = {name: inputs[name] for name in node.inputs if name in inputs}
            try:
                plain = self._referee().compute(node.outputs, inputs)
            except EngineFailed as failure:
                self.notes.append(str(failure))
            else:
                sides = ((self._subject, ours), (self._baseline, alone))
                backed = [
                    side.engine.name
                    for side, values in sides
                    if self._measure(node.outputs, values, plain).within(self._node_tolerance)
                ]
                text += (
                    f" ferrule's reference device agrees with {' and '.join(backed) or 'neither'}."
                )
        self._add(node, "wrong", text)

    def _search_optimised(self, name: str) -> None:
        """Asks for one value at a time, which leaves the fusions before it as they are."""

        def differs(name: str) -> bool:
            self._progress(f'searching with fusions on, at "{name}"')
            return bool(self._differing(*self._run_both([name])))

        if name not in self._graph.producers or not differs(name):
            self.notes.append("No node was found: the difference shows only in the whole model.")
            return
        name = bisect(self._graph, name, self._known, differs)
        node = self._graph.producers[name]
        results = self._run_both([name])
        # One at a time, as they were compared.
        inputs = [self._run_both([each]) for each in node.inputs if each not in self._pins]
        ours, theirs = (
            self._known | {k: v for each in inputs for k, v in each[side].items()} | results[side]
            for side in (0, 1)
        )
        only = dataclasses.replace(node, outputs=[name])
        for side, values in ((self._subject, ours), (self._baseline, theirs)):
            alone = side.compute([name], values)
            found = self._measure([name], values, alone)
            if not found.within(self._node_tolerance) and not self._is_unstable(
                only, values, alone
            ):
                self._add(
                    node,
                    "fusion",
                    f"It is right alone, and wrong on equal inputs once {side.engine.name} has "
                    f"optimised it with the nodes before it: {found}.",
                )
                return
        self._amplifies(only, ours, theirs)


class Inconclusive(Exception):
    """The model cannot be compared. The notes say why."""


def draws(operator: str) -> bool:
    return operator in _RANDOM or operator in _SAMPLERS


def is_random(graph: Graph) -> bool:
    return any(_is_random(node) or _draws_inside(node) for node in graph.all_nodes())


def _draws_inside(node: Node) -> bool:
    return node.operator in _SAMPLERS or any(draws(each.operator) for each in node.inside)


def _choices(node: Node) -> list[str]:
    """Its results in which two right engines may differ, on nearly equal inputs."""
    if node.operator in _CLASSIFIERS:
        return node.outputs[:1]
    return node.outputs if node.operator in _CHOOSERS or _is_random(node) else []


def _is_random(node: Node) -> bool:
    return node.operator in _RANDOM or (node.operator == "Dropout" and len(node.inputs) == 3)
