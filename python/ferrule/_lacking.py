"""What ferrule lacks. Each name can be imported, as for an annotation, and refuses to be used."""

from typing import NoReturn

from ferrule._errors import Unsupported


class NotImplemented(Exception):
    """ONNX Runtime's exception of this name."""


class _Lacking(Unsupported, NotImplemented):
    """Programs for either package catch it."""


def refuse(what: str) -> NoReturn:
    raise _Lacking(
        "[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : "
        f"ferrule stands in for ONNX Runtime here, and has no {what}"
    )


class _Refusing(type):
    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        refuse(cls.__name__)

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):  # What `typing` and `inspect` look for.
            raise AttributeError(name)
        refuse(f"{cls.__name__}.{name}")


class AdapterFormat(metaclass=_Refusing): ...


class LoraAdapter(metaclass=_Refusing): ...


class ModelCompiler(metaclass=_Refusing): ...


class OrtCompileApiFlags(metaclass=_Refusing): ...


class OrtSparseFormat(metaclass=_Refusing): ...


class OrtSyncStream(metaclass=_Refusing): ...


class SparseTensor(metaclass=_Refusing): ...


def register_execution_provider_library(registration_name: str, library_path: str) -> NoReturn:
    refuse(f"provider plug-ins, such as {registration_name}")


def unregister_execution_provider_library(registration_name: str) -> NoReturn:
    refuse(f"provider plug-ins, such as {registration_name}")
