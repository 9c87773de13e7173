"""What a model says about itself."""

from dataclasses import dataclass
from typing import Any

from ferrule import _arguments, _core

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}  # The others are NumPy's.


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as the model declares it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """Each axis is a size, the name of a dynamic one, or None. Empty if the rank is open, too."""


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

    @staticmethod
    def read(path_or_bytes: _arguments.Model) -> "ModelInfo":
        """Reads the description without compiling, also of a model that ferrule cannot run."""
        return model_info(_core.read_info(_arguments.source(path_or_bytes)))


def model_info(fields: dict[str, Any]) -> ModelInfo:
    for key in ("inputs", "outputs"):
        fields[key] = [
            NodeArg(name, f"tensor({_ONNX_TYPE_NAMES.get(dtype, dtype)})", shape)
            for name, dtype, shape in fields[key]
        ]
    return ModelInfo(**fields)


def supported_operators() -> list[str]:
    """The ONNX operators that a model may use, in alphabetical order."""
    return _core.supported_operators()
