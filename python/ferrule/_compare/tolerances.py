"""The tolerance that suits the coarsest arithmetic in a comparison."""

from dataclasses import replace

from ferrule._compare.difference import Tolerance
from ferrule._compare.graph import Graph
from ferrule._compare.ort_format import OrtFile

FLOAT32 = Tolerance(1e-4, "float32", node_limit=1e-4, step=2.0**-23)
HALF = Tolerance(2e-2, "16-bit arithmetic", node_limit=4e-3, step=2.0**-11)
BYTES = Tolerance(1e-1, "8-bit arithmetic", node_limit=2e-2, step=2.0**-11, quantised=True)

_ROUNDS_TO_BYTES = (
    "QuantizeLinear",
    "DynamicQuantize",
    "QLinear",
    "QGemm",
    "QAttention",
    "Integer",
)
_PACKS_WEIGHTS = ("DequantizeLinear", "MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "QMoE")


def tolerance_for(graph: Graph | OrtFile | None, operators: list[str], precision: str) -> Tolerance:
    """`graph` is None for a plan, of which only the `operators` are known."""

    def has(words: tuple[str, ...]) -> bool:
        return any(word in operator for operator in operators for word in words)

    types = graph.element_types() if graph else set()
    if has(_ROUNDS_TO_BYTES) or (graph and graph.has_attribute("accuracy_level", 4)):
        return BYTES
    if has(_PACKS_WEIGHTS) and precision == "fast":
        return BYTES
    if "bfloat16" in types:
        return replace(BYTES, reason="bfloat16", step=2.0**-8, quantised=False)
    if "float16" in types or precision != "float32":
        return HALF
    if has(_PACKS_WEIGHTS):  # ONNX Runtime rounds the activations beside them.
        return replace(HALF, reason="quantised weights")
    return FLOAT32
