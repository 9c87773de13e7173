"""The one module of `onnxruntime.transformers` that optimum needs to run a model.

This folder must have no `__init__.py`. Python then prefers the real package's folder, with all its
tools, and takes this one only where that is not installed.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike

from ferrule._ort_value import _DTYPES, _NUMBERS

from .._session import InferenceSession, NodeArg

Converted = TypeVar("Converted")


class TypeHelper:
    """Converts between a session's types, such as "tensor(float)", and other libraries' types.

    Each method raises ValueError for a type or a name that it does not find.
    """

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        for element, number in _NUMBERS.items():
            if ort_type == f"tensor({element})":
                return number
        raise ValueError(f"expected a tensor's type, such as 'tensor(float)', got {ort_type!r}")

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return _in_numpy(_element_name(ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> torch.dtype:
        return _in_torch(_element_name(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: DTypeLike) -> torch.dtype:
        return _in_torch(np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: torch.dtype) -> type:
        return _in_numpy(str(torch_type).removeprefix("torch."))

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return _by_name(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        return _by_name(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, torch.dtype]:
        return _by_name(ort_session, TypeHelper.ort_type_to_torch_type)


def _type_of(name: str, arguments: list[NodeArg]) -> str:
    types = {each.name: each.type for each in arguments}
    if name not in types:
        raise ValueError(f"expected one of {list(types)}, got {name!r}")
    return types[name]


def _by_name(
    session: InferenceSession, convert: Callable[[str], Converted]
) -> dict[str, Converted]:
    return {each.name: convert(each.type) for each in session.get_inputs() + session.get_outputs()}


def _element_name(ort_type: str) -> str:
    """NumPy and PyTorch have the same names for the types that both have."""
    return _DTYPES[TypeHelper.ort_type_to_onnx_type(ort_type) - 1]


def _in_numpy(name: str) -> type:
    found = bool if name == "bool" else getattr(np, name, None)
    if not isinstance(found, type):
        raise ValueError(f"NumPy has no type {name}")
    return found


def _in_torch(name: str) -> torch.dtype:
    found = getattr(torch, name, None)
    if not isinstance(found, torch.dtype):
        raise ValueError(f"PyTorch has no type {name}")
    return found
