"""Runs a network in PyTorch, as its author's own module would."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from bench.models import Array, Feeds
from gpu_check.fusions import fuse
from gpu_check.networks import Network, Node
from gpu_check.operators import LISTED_INPUTS, OPERATORS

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
    for node in network.nodes:
        evaluate(node, values)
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
    """A network on a device, in one type. In float16 its pictures have their channels last."""

    def __init__(self, nodes: list[Node], constants: Values, device: str, dtype: Any) -> None:
        self.device, self.dtype = device, dtype
        self.steps: list[Step] = []
        read_later: set[str] = set()
        for node in reversed(nodes):
            arguments = [self._argument(node, i, constants) for i in range(len(node.inputs))]
            reads = {each for each in arguments if isinstance(each, str)}
            attributes = attributes_of(node, dtype)
            step = Step(OPERATORS[node.op], attributes, arguments, node.outputs, reads - read_later)
            self.steps.insert(0, step)
            read_later |= reads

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
        if not tensor.is_floating_point() or self.dtype == torch.float32:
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

    # Like a run of ferrule's, these two start and end with float32 arrays on the host.

    def eager(self, feeds: Feeds) -> Callable[[], Any]:
        host = tensors(feeds)
        return lambda: self.forward({k: v.to(self.device) for k, v in host.items()}).cpu().numpy()

    def graphed(self, feeds: Feeds) -> Callable[[], Any]:
        host = tensors(feeds)
        inputs = {name: tensor.to(self.device) for name, tensor in host.items()}
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.forward(inputs)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = self.forward(inputs)

        def run() -> Any:
            for name, tensor in host.items():
                inputs[name].copy_(tensor)
            graph.replay()
            return output.cpu().numpy()

        return run
