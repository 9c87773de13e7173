"""A network, and the ONNX parser that fills it."""

import os
from typing import Any, NoReturn

from ferrule import _core
from ferrule._errors import Error, Unsupported
from ferrule._plans import BuildProblem
from ferrule.tensorrt._common import (
    NO_LAYERS,
    NO_PLUGINS,
    DataType,
    Dims,
    Enum,
    ILogger,
    Object,
    Refused,
    as_bytes,
    shown_type,
)

Port = tuple[str, int, bool, list[int] | None]


class NetworkDefinitionCreationFlag(Enum):
    EXPLICIT_BATCH = 0
    STRONGLY_TYPED = 1
    EXPLICIT_PRECISION = 1


class ITensor:
    """An input or an output. A build takes another shape for an input, and no other change."""

    is_shape_tensor = False
    is_execution_tensor = True

    def __init__(self, port: Port) -> None:
        self._port = port
        self.name, number, self.is_network_input, shape = port
        self.is_network_output = not self.is_network_input
        self.dtype: DataType = shown_type(number)
        self.shape = Dims(shape)

    def _edited(self) -> Port:
        _, number, is_input, shape = self._port
        return (
            self.name,
            number if self.dtype == shown_type(number) else int(self.dtype),
            is_input,
            shape if Dims(self.shape) == Dims(shape) else Dims(self.shape),
        )


class INetworkDefinition(Object):
    has_implicit_batch_dimension = False

    def __init__(self) -> None:
        self.name = ""
        self.num_layers = self.num_inputs = self.num_outputs = 0
        self._model: _core.TrtEngine | None = None
        self._tensors: list[ITensor] = []

    def get_input(self, index: int) -> ITensor | None:
        return self._tensors[index] if 0 <= index < self.num_inputs else None

    def get_output(self, index: int) -> ITensor | None:
        return self._tensors[self.num_inputs + index] if 0 <= index < self.num_outputs else None

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith(("add_", "get_layer", "mark_", "unmark_")):
            raise Refused(name, NO_PLUGINS if "plugin" in name else NO_LAYERS)
        raise AttributeError(f"ferrule's INetworkDefinition has no attribute {name!r}")

    def __getitem__(self, index: int) -> NoReturn:
        raise Refused("network[index]", NO_LAYERS)

    def _fill(self, model: _core.TrtEngine) -> None:
        self._model = model
        self._tensors = [ITensor(port) for port in model.ports()]
        self.name = model.name()
        self.num_layers = model.node_count()
        self.num_inputs = sum(tensor.is_network_input for tensor in self._tensors)
        self.num_outputs = len(self._tensors) - self.num_inputs


class ErrorCode(Enum):
    SUCCESS = 0
    MODEL_DESERIALIZE_FAILED = 3
    INVALID_NODE = 6
    UNSUPPORTED_GRAPH = 7
    UNSUPPORTED_NODE = 8


class OnnxParserFlag(Enum):
    NATIVE_INSTANCENORM = 0


class ParserError:
    def __init__(self, problem: BuildProblem) -> None:
        self._problem = problem

    def code(self) -> ErrorCode:
        is_node = self._problem.node_index is not None
        if self._problem.unsupported:
            return ErrorCode.UNSUPPORTED_NODE if is_node else ErrorCode.UNSUPPORTED_GRAPH
        return ErrorCode.INVALID_NODE if is_node else ErrorCode.MODEL_DESERIALIZE_FAILED

    def desc(self) -> str:
        return self._problem.reason

    def node(self) -> int:
        return -1 if self._problem.node_index is None else self._problem.node_index

    def node_name(self) -> str:
        return self._problem.node

    def node_operator(self) -> str:
        return self._problem.op

    def file(self) -> str:
        return "ferrule"

    def func(self) -> str:
        return "parse"

    def line(self) -> int:
        return 0

    def __repr__(self) -> str:
        node = f'node {self.node()} "{self.node_name()}" ({self.node_operator()}): '
        return (node if self.node() >= 0 else "") + self.desc()


class OnnxParser(Object):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network = network
        self._logger = logger
        self._errors: list[ParserError] = []

    def parse(self, model: Any, path: str | os.PathLike[str] | None = None) -> bool:
        """External weights lie beside `path`."""
        return self._read(as_bytes(model), path or "")

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._read(None, model)

    def supports_operator(self, op_name: str) -> bool:
        return op_name in _core.supported_operators()

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def set_flag(self, flag: OnnxParserFlag) -> None:
        pass

    clear_flag = set_flag

    def _read(self, model: bytes | None, path: str | os.PathLike[str]) -> bool:
        problems: list[tuple[int | None, str, str, str, bool]] = []
        try:
            if self._network._model is not None:
                raise Unsupported("the network holds a model already: make a new one")
            self._network._fill(_core.TrtEngine.parse(model, os.fspath(path), problems))
            return True
        except Error as error:
            problems = problems or [(None, "", "", str(error), isinstance(error, Unsupported))]
        for problem in problems:
            self._errors.append(ParserError(BuildProblem._make(problem)))
            self._logger.log(ILogger.Severity.ERROR, repr(self._errors[-1]))
        return False
