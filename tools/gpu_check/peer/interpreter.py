"""Runs a network in PyTorch, as its author's own module would."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from bench.models import Array, Feeds
from gpu_check.networks import Network, Node, with_last_reads
from gpu_check.peer.fusions import fuse
from gpu_check.peer.operators import LISTED_INPUTS, OPERATORS

Values = dict[str, Any]


def evaluate(node: Node, values: Values) -> None:
    """Adds the node's outputs to `values`, with no thought for speed."""
    inputs: list[Any] = [values[name] if name else None for name in node.inputs]
    for position in LISTED_INPUTS.get(node.op, ()):
        if position < len(inputs) and inputs[position] is not None:
            inputs[position] = inputs[position].tolist()
    result = OPERATORS[node.op](attributes_of(node, torch.float32), *inputs)
    values.update(zip(node.outputs, as_tuple(result), strict=True))


def attributes_of(node: Node, dtype: Any) -> dict[str, Any]:
    return node.attributes | {"float": dtype, "output_count": len(node.outputs)}


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def tensors(arrays: dict[str, Array]) -> Values:
    return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}


def specialise(network: Network, feeds: Feeds) -> tuple[list[Node], Values]:
    """The nodes that are left to run for inputs of these shapes, and their constants."""
    values = tensors(network.constants())
    fixed = {"", *values}
    values |= tensors(feeds)
    steps = []
    for node, last_reads in with_last_reads(network.nodes):
        evaluate(node, values)
        for name in last_reads - fixed:
            del values[name]
        if node.op == "Shape" or fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
        else:
            steps.append(node)
    constants = {name: values[name] for name in fixed if name}
    return fuse(steps, constants, network.output), constants


@dataclasses.dataclass
class Step:
    function: Callable[..., Any]
    attributes: dict[str, Any]
    arguments: list[Any]  # A string names a value.
    outputs: list[str]
    last_reads: set[str]


class Module:
    """A network on a device. For tensor cores, its pictures have their channels last."""

    def __init__(self, nodes: list[Node], constants: Values, device: str, precision: str) -> None:
        self.device, self.precision = device, precision
        self.dtype = torch.float16 if precision == "float16" else torch.float32
        self.steps = [
            Step(
                OPERATORS[node.op],
                attributes_of(node, self.dtype),
                [self._argument(node, i, constants) for i in range(len(node.inputs))],
                node.outputs,
                last_reads.difference(constants),
            )
            for node, last_reads in with_last_reads(nodes)
        ]

    def _argument(self, node: Node, position: int, constants: Values) -> Any:
        name = node.inputs[position]
        if name not in constants:
            return name or None
        value = constants[name]
        is_index = node.op == "Gather" and position == 1 and value.ndim == 0
        if is_index or position in LISTED_INPUTS.get(node.op, ()):
            return value.tolist()
        if value.is_floating_point():
            value = value.clamp(torch.finfo(self.dtype).min, torch.finfo(self.dtype).max)
        return self._converted(value.to(self.device))

    def _converted(self, tensor: Any) -> Any:
        if not tensor.is_floating_point() or self.precision == "float32":
            return tensor
        layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
        return tensor.to(self.dtype, memory_format=layout)

    def forward(self, inputs: Values) -> Any:
        values = {name: self._converted(tensor) for name, tensor in inputs.items()}
        for step in self.steps:
            arguments = [values[each] if type(each) is str else each for each in step.arguments]
            result = step.function(step.attributes, *arguments)
            if type(result) is tuple:
                values.update(zip(step.outputs, result, strict=True))
            else:
                values[step.outputs[0]] = result
            for name in step.last_reads:
                del values[name]
        return result.float()

    def prepare(self, feeds: Feeds) -> tuple[Callable[[], Array], Callable[[], object]]:
        """Two ways to run: from and to float32 arrays on the host, and with no copies."""
        host = tensors(feeds)
        inputs = {name: tensor.to(self.device) for name, tensor in host.items()}
        is_graphed = self.device != "cpu"
        compute = self._graphed(inputs) if is_graphed else lambda: self.forward(inputs)

        def with_copies() -> Any:
            for name, tensor in host.items():
                inputs[name].copy_(tensor)
            return compute().cpu().numpy()

        def without_copies() -> None:
            compute()
            if is_graphed:
                torch.cuda.synchronize()

        return with_copies, without_copies

    def _graphed(self, inputs: Values) -> Callable[[], Any]:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.forward(inputs)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = self.forward(inputs)

        def replay() -> Any:
            graph.replay()
            return output

        return replay
