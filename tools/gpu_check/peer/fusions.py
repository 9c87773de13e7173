"""Puts back together what the ONNX exporter took apart, so that PyTorch runs its own kernels.

The rules look only at structure. That is enough, since PyTorch's output is held against the CPU's.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from gpu_check.networks import Node

Pattern = str | tuple[Any, ...]  # A variable, or an operator and the patterns of its inputs.
Names = dict[str, str]

# A variable in capitals stands for a constant.
CENTRED = ("Sub", "x", ("ReduceMean", "x"))
DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Pow", CENTRED, "TWO")), "EPSILON"))
LAYER_NORM = ("Add", ("Mul", ("Div", CENTRED, DEVIATION), "W"), "B")
GELU = ("Mul", ("Mul", "x", ("Add", ("Erf", ("Div", "x", "ROOT")), "ONE")), "HALF")
PRODUCT = ("MatMul", "q", "k")
SCORES = (
    ("MatMul", ("Mul", "q", "FACTOR"), ("Mul", "k", "SECOND")),
    ("Div", PRODUCT, "DIVISOR"),
    ("Mul", PRODUCT, "FACTOR"),
    PRODUCT,
)
RULES: list[tuple[str, Pattern, list[str]]] = [
    ("Silu", ("Mul", "x", ("Sigmoid", "x")), ["x"]),
    ("Gelu", GELU, ["x"]),
    ("LayerNormalization", LAYER_NORM, ["x", "W", "B"]),
    ("Linear", ("Add", ("MatMul", "x", "W"), "B"), ["x", "W", "B"]),
    *(("Attention", ("MatMul", ("Softmax", each), "v"), ["q", "k", "v"]) for each in SCORES),
    *(
        ("Attention", ("MatMul", ("Softmax", ("Add", each, "mask")), "v"), ["q", "k", "v", "mask"])
        for each in SCORES
    ),
]


def fuse(nodes: list[Node], constants: Mapping[str, Any], output: str) -> list[Node]:
    producers = {node.outputs[0]: node for node in nodes}

    def matches(pattern: Pattern, value: str, names: Names) -> Iterator[Names]:
        if isinstance(pattern, str):
            if names.get(pattern, value) == value and (pattern.islower() or value in constants):
                yield names | {pattern: value}
        elif (node := producers.get(value)) and node.op == pattern[0]:
            for inputs in [node.inputs] + [node.inputs[::-1]] * (node.op in ("Add", "Mul")):
                for found in matches(pattern[1], inputs[0], names):
                    yield from matches(pattern[2], inputs[1], found) if pattern[2:] else [found]

    def fused(node: Node) -> Node:
        for op, pattern, inputs in RULES:
            for names in matches(pattern, node.outputs[0], {}):
                factor, second, divisor, epsilon = (
                    float(constants[names[key]]) if key in names else 1.0
                    for key in ("FACTOR", "SECOND", "DIVISOR", "EPSILON")
                )
                attributes = {"scale": factor * second / divisor, "epsilon": epsilon}
                return Node(op, [names[each] for each in inputs], node.outputs, attributes)
        return node

    kept, needed = [], {output}
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            kept.append(fused(node))
            needed.update(kept[-1].inputs)
    return kept[::-1]
