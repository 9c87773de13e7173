"""Finds where two models part, by the values that have one name in both."""

from collections.abc import Callable

from ferrule._compare.diagnosis import Model, bisect
from ferrule._compare.difference import Difference, Tolerance, measure
from ferrule._compare.graph import Graph, Values
from ferrule._compare.report import Finding


def where_models_part(
    models: tuple[Model, Model],
    feeds: tuple[Values, Values],
    outputs: tuple[str, str],
    tolerance: Tolerance,
    progress: Callable[[str], None],
) -> Finding | None:
    """The first such value that differs, on the way to `outputs`, which do."""
    graph = models[0].graph
    shared = (graph.producers.keys() & models[1].graph.producers.keys()) - set(outputs)
    if not shared or outputs[0] not in graph.producers:
        return None

    def difference(name: str) -> Difference:
        progress(f'comparing the models at "{name}"')
        names = outputs if name == outputs[0] else [_rounded(each.graph, name) for each in models]
        ours, theirs = (
            model.compute([each], given, optimize=True)[each]
            for model, each, given in zip(models, names, feeds, strict=True)
        )
        return measure(ours, theirs, any_float=True)

    def differs(name: str) -> bool | None:
        return not difference(name).within(tolerance) if name in shared else None

    name = bisect(graph, outputs[0], feeds[0], differs)
    node = graph.producers[name]
    text = f'Its result "{name}" differs: {difference(name)}. What both compute before it agrees.'
    return Finding(node=node.name, operator=node.operator, cause="models", explanation=text)


def _rounded(graph: Graph, name: str) -> str:
    """The value after the pair of nodes that quantise this one, into which a Relu may be folded."""
    after = name
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        readers = [node for node in graph.nodes if after in node.inputs[:1]]
        if {node.operator for node in readers} != {operator}:
            return name
        after = readers[0].outputs[0]
    return after
