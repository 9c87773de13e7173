"""ONNX Runtime's exceptions. As there, they have no base in common but Exception."""

import os

import ferrule
from ferrule._lacking import NotImplemented as NotImplemented


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoaded(Exception): ...


class InvalidGraph(Exception): ...


class EPFail(Exception): ...


class ModelLoadCanceled(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NotFound(Exception): ...


class DeviceReset(Exception): ...


_STATUSES = {
    Fail: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    InvalidProtobuf: "7 : INVALID_PROTOBUF",
    NotImplemented: "9 : NOT_IMPLEMENTED",
    InvalidGraph: "10 : INVALID_GRAPH",
    ModelLoadCanceled: "12 : MODEL_LOAD_CANCELED",
}
_COUNTERPARTS: dict[type[ferrule.Error], type[Exception]] = {
    ferrule.InvalidArgument: InvalidArgument,
    ferrule.InvalidModel: InvalidGraph,
    ferrule.NotFound: NoSuchFile,
    ferrule.Unsupported: NotImplemented,
}


def status(kind: type[Exception], message: object) -> Exception:
    """Its text starts as ONNX Runtime's does, for the programs that search it."""
    return kind(f"[ONNXRuntimeError] : {_STATUSES[kind]} : {message}")


def translated(error: ferrule.Error) -> Exception:
    if isinstance(error, ferrule.Cancelled):
        return status(Fail, "stopped, since the terminate flag is set")
    return status(_COUNTERPARTS.get(type(error), Fail), error)


def translated_for_load(error: ferrule.Error, model: str | bytes) -> Exception:
    if isinstance(error, ferrule.Cancelled):
        return status(ModelLoadCanceled, error)
    if not isinstance(error, ferrule.InvalidModel):
        return translated(error)
    if os.name == "nt" and isinstance(model, str) and os.path.isdir(model):
        return status(Fail, error)  # There a folder cannot even be opened.
    try:
        ferrule.ModelInfo.read(model)
    except ferrule.Error:
        return status(InvalidProtobuf, error)
    return status(InvalidGraph, error)
