"""What a model says about itself."""

from dataclasses import dataclass
from typing import Any

from ferrule import _arguments, _core

_ONNX_TYPE_NAMES = {  # The others are NumPy's, without the underscore.
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float8_e8m0fnu": "float8e8m0",
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as the model declares it."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    shape: list[int | str | None]
    """Each axis is a size, the name of a dynamic one, or None. Empty if the rank is open,
    too, and for a sequence or a map."""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's description. It has the fields of ONNX Runtime's ModelMetadata, and more."""

    inputs: list[NodeArg]
    """Those that a run must feed: weights are left out."""
    outputs: list[NodeArg]
    custom_metadata_map: dict[str, str]
    producer_name: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    ir_version: int
    opsets: dict[str, int]
    """By domain; "" is the default one."""
    operators: dict[str, int]
    """How many nodes use each operator."""
    overridable_initializers: list[NodeArg]
    """The weights that the model lists as inputs too. A run may feed them."""

    @staticmethod
    def read(path_or_bytes: _arguments.Model) -> "ModelInfo":
        """Reads the description without compiling, also of a model that ferrule cannot run."""
        return model_info(_core.read_info(_arguments.source(path_or_bytes)))


def element_text(numpy_name: str) -> str:
    return _ONNX_TYPE_NAMES.get(numpy_name, numpy_name.replace("_", ""))


def type_text(declared: _core.Type) -> str:
    if declared.name == "sequence":
        return f"seq({type_text(declared.item)})"
    if declared.name == "optional":
        return f"optional({type_text(declared.item)})"
    if declared.name == "map":
        return f"map({element_text(declared.key.name)},{type_text(declared.item)})"
    return f"tensor({element_text(declared.name)})"


def _node_arg(name: str, text: str, shape: list[int | str | None]) -> NodeArg:
    return NodeArg(name, text, shape if text.startswith(("tensor", "optional(tensor")) else [])


def model_info(fields: dict[str, Any]) -> ModelInfo:
    for key in ("inputs", "outputs", "overridable_initializers"):
        fields[key] = [
            _node_arg(name, type_text(declared), shape) for name, declared, shape in fields[key]
        ]
    return ModelInfo(**fields)


def supported_operators() -> list[str]:
    """The ONNX operators that a model may use, in alphabetical order."""
    return _core.supported_operators()
