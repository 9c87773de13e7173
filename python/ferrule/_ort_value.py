"""OrtValue: what a run takes or gives, in ONNX Runtime's wrapping."""

import contextlib
import ctypes
import importlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _providers
from ferrule._device_tensor import DeviceTensor, is_on_card
from ferrule._ep_devices import OrtMemoryInfo, get_ort_device_type
from ferrule._errors import Error, InvalidArgument
from ferrule._lacking import refuse
from ferrule._model import element_text
from ferrule._values import Array

ElementType = DTypeLike | int

# NumPy's names for the types that ONNX numbers from 1.
_DTYPES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
)
_PACKED = {"uint4", "int4", "float4_e2m1fn", "uint2", "int2"}  # In ONNX, but not in NumPy.
_NUMBERS = {element_text(name): number for number, name in enumerate(_DTYPES, 1)}


class OrtValue:
    """Made by the class methods and by runs."""

    def __init__(self, content: Any, type_text: str | None = None, device: str = "cpu") -> None:
        """`content` is as `run` has it. Only a tensor can do without `type_text`."""
        self._content = content
        self._type_text = type_text or f"tensor({element_text(content.dtype.name)})"
        self._device = "cuda" if isinstance(content, DeviceTensor) else device

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """On the CPU it shares a contiguous array's memory."""
        array = _numbers(numpy_obj)
        if _is_cuda(device_type):
            with _as_runtime_error():
                return cls(DeviceTensor.from_numpy(array, f"cuda:{device_id}"))
        device = _host_backed(device_type)
        return cls(array if device == "cpu" else array.copy(), device=device)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as elements of another type of the same size."""
        array, dtype = _numbers(data), _dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise RuntimeError(f"expected elements of the size of {dtype}, got {array.dtype}")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        if memory_info is not None:
            device_type, device_id = memory_info.name.lower(), memory_info.device_id
        shape, dtype = _shape(shape), _dtype(element_type)
        if _is_cuda(device_type):
            with _as_runtime_error():
                return cls(DeviceTensor.empty(shape, dtype, f"cuda:{device_id}"))
        return cls(np.zeros(shape, dtype), device=_host_backed(device_type))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        with _as_runtime_error():
            if is_on_card(data):
                return cls(DeviceTensor.from_dlpack(data))
            if hasattr(data, "__dlpack__"):
                return cls(_numbers(np.from_dlpack(data)))
            try:
                return cls(_numbers(np.from_dlpack(_Export(data))))
            except (BufferError, RuntimeError):  # NumPy leaves a capsule of a card's memory unused.
                return cls(DeviceTensor.from_dlpack(data))

    @classmethod
    def _at_address(
        cls,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        address: int,
    ) -> "OrtValue":
        """Over the caller's memory, which must outlive it."""
        dtype, shape = _dtype(element_type), _shape(shape)
        if _is_cuda(device_type):
            with _as_runtime_error():
                return cls(DeviceTensor.from_pointer(address, shape, dtype, f"cuda:{device_id}"))
        if device_type != "cpu":
            refuse(f"way to use a pointer into {device_type} memory")
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return cls(np.empty(shape, dtype))
        if address <= 0:
            raise RuntimeError(f"buffer_ptr: expected the address of {size} bytes, got {address}")
        memory = memoryview((ctypes.c_byte * size).from_address(address))
        return cls(np.frombuffer(memory, dtype).reshape(shape))

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return tensor.address if isinstance(tensor, DeviceTensor) else tensor.ctypes.data

    def device_name(self) -> str:
        return self._device

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        return self._type_text

    def element_type(self) -> int:
        """ONNX's number for the type of the tensor, or of those in the container."""
        return _NUMBERS[self._type_text.rpartition("(")[2].rstrip(")")]

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray | DeviceTensor)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return self.has_value() and "seq(tensor" in self._type_text

    def numpy(self) -> Array:
        """On the CPU it shares the value's memory."""
        tensor = self._tensor()
        if isinstance(tensor, DeviceTensor):
            with _as_runtime_error():
                return tensor.numpy()
        return tensor.view() if self._device == "cpu" else tensor.copy()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with as many of the same type."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"data: expected an array or an OrtValue, got {type(data).__name__}")
        source = data.numpy() if isinstance(data, OrtValue) else _numbers(data)
        target = self._tensor()
        if (source.dtype, source.size) != (target.dtype, math.prod(target.shape)):
            raise RuntimeError(f"data: expected {_describe(target)}, got {_describe(source)}")
        if isinstance(target, DeviceTensor):
            with _as_runtime_error():
                target.copy_from(source.reshape(target.shape))
        else:
            target[...] = source.reshape(target.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def _tensor(self) -> Array | DeviceTensor:
        if not isinstance(self._content, np.ndarray | DeviceTensor):
            held = self._type_text if self.has_value() else "no value"
            raise RuntimeError(f"expected an OrtValue with a tensor, got one with {held}")
        return self._content

    def _receive(self, name: str, output: object) -> None:
        """Takes what a run gave for the output that this is bound to."""
        target = self._tensor()
        if output is target or isinstance(output, DeviceTensor):
            return  # The run has written it in place.
        if _describe(target) != _describe(output):
            raise InvalidArgument(
                f'output "{name}" is bound to {_describe(target)}, and is {_describe(output)}'
            )
        if isinstance(target, DeviceTensor):
            target.copy_from(np.asarray(output))
        else:
            target[...] = output


def contents(feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The feeds, with each OrtValue unwrapped."""
    return {
        name: value._content if isinstance(value, OrtValue) else value
        for name, value in feeds.items()
    }


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


class _Export:
    """Gives NumPy a bare DLPack capsule of host memory."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


@contextlib.contextmanager
def _as_runtime_error() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise RuntimeError(str(error)) from None


def _is_cuda(device_type: str) -> bool:
    return device_type in ("cuda", "gpu")


def _host_backed(device_type: str) -> str:
    """Checks a device whose values lie in host memory. Python cannot look into DirectML's."""
    get_ort_device_type(device_type)
    if device_type == "cpu" or (
        device_type == "dml" and _providers.DIRECTML in _providers.get_available_providers()
    ):
        return device_type
    raise RuntimeError(f"ferrule cannot allocate {device_type} memory here")


def _numbers(array: object) -> Array:
    """The array itself, if it is dense and in the machine's byte order."""
    if not isinstance(array, np.ndarray) or array.dtype.name not in _DTYPES:
        raise RuntimeError(f"expected a NumPy array of numbers, got {_describe(array)}")
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if isinstance(element_type, int):
        name = _DTYPES[element_type - 1] if 1 <= element_type <= len(_DTYPES) else ""
    else:
        name = np.dtype(element_type).name
    if name not in _DTYPES or name == "string":
        raise RuntimeError(f"element_type: expected a type of numbers, got {element_type!r}")
    if name in _PACKED:
        refuse(f"packed {name} memory; feed an array of ml_dtypes.{name}")
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def _shape(sizes: Sequence[int]) -> tuple[int, ...]:
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise RuntimeError(f"shape: expected sizes from 0, got {sizes!r:.80}")
    return tuple(map(int, sizes))


def _describe(value: object) -> str:
    if isinstance(value, np.ndarray | DeviceTensor):
        return f"{value.dtype.name} {list(value.shape)}"
    return type(value).__name__
