"""ONNX Runtime's exceptions. As there, they have no base in common but Exception."""

from typing import NoReturn

import ferrule


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoaded(Exception): ...


class NotImplemented(Exception): ...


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


def refuse(what: str) -> NoReturn:
    raise status(NotImplemented, f"ferrule stands in for ONNX Runtime here, and has no {what}")
