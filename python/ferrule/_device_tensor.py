"""Tensors in a CUDA card's memory."""

import importlib
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _arguments, _core
from ferrule._device import Device
from ferrule._errors import InvalidArgument
from ferrule._values import Array

_DLPACK_CUDA = 2
_DLPACK_MANAGED = 13
_LEGACY_STREAM = 1  # How DLPack, where 0 is not allowed, names the default stream.

# DLPack's code for the kind, the bits and the lanes.
_DLPACK_TYPES = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits, 1) for bits in (64, 128)},
    "bfloat16": (4, 16, 1),
    "bool": (6, 8, 1),
}
_TYPE_NAMES = {code: name for name, code in _DLPACK_TYPES.items()}


class DeviceTensor:
    """A dense, row-major array on a CUDA card. The class methods and runs make one.

    A call that reads or writes it starts after the work that is queued on `stream`, and has ended
    when it returns. A stream is a handle such as `torch.cuda.current_stream().cuda_stream`, and 0
    is the default stream.
    """

    __slots__ = ("__weakref__", "_device", "_owner", "_tensor")

    def __init__(self, tensor: _core.DeviceTensor, device: Device, owner: object = None) -> None:
        self._tensor = tensor
        self._device = device
        self._owner = owner

    @classmethod
    def empty(
        cls, shape: Sequence[int], dtype: DTypeLike, device: str | Device = "cuda"
    ) -> "DeviceTensor":
        """A tensor whose elements are not set."""
        card = _opened(device)
        return cls(_core.DeviceTensor.empty(card._device, _type_name(dtype), _sizes(shape)), card)

    @classmethod
    def from_numpy(cls, array: Array, device: str | Device = "cuda") -> "DeviceTensor":
        """A copy of the array."""
        dense = _dense(array)
        tensor = cls.empty(dense.shape, dense.dtype, device)
        tensor.copy_from(dense)
        return tensor

    @classmethod
    def from_pointer(
        cls,
        address: int,
        shape: Sequence[int],
        dtype: DTypeLike,
        device: str | Device = "cuda",
        *,
        owner: object = None,
    ) -> "DeviceTensor":
        """Over the caller's memory. That must outlive every use, unless `owner` keeps it."""
        card = _opened(device)
        start = _arguments.whole_number("address", address, 0, 2**64 - 1)
        view = _core.DeviceTensor.view(card._device, _type_name(dtype), _sizes(shape), start)
        return cls(view, card, owner)

    @classmethod
    def from_dlpack(cls, source: Any, *, stream: int = 0) -> "DeviceTensor":
        """Over the memory of a PyTorch, CuPy or JAX array, or of a DLPack capsule.

        The source's library makes `stream` wait for the work that fills the array.
        """
        try:
            has_method = hasattr(source, "__dlpack__")
            if has_method and not is_on_card(source):
                raise ValueError("it is not on a CUDA card")
            imported = _core.Imported(
                source.__dlpack__(stream=stream_handle(stream) or _LEGACY_STREAM)
                if has_method
                else source
            )
        except (BufferError, TypeError, ValueError) as error:
            cause = "it has no DLPack" if type(error) is TypeError and not has_method else error
            raise InvalidArgument(f"cannot share this {type(source).__name__}: {cause}") from None
        address, shape, strides, code, (kind, card) = imported.describe()
        if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
            raise InvalidArgument(f"expected memory on a CUDA card, got DLPack's device {kind}")
        if code not in _TYPE_NAMES:
            raise InvalidArgument(f"expected a type that tensors have, got DLPack's {code}")
        if not _is_row_major(shape, strides):
            raise InvalidArgument(f"expected a contiguous array, got {shape} by strides {strides}")
        return cls.from_pointer(address, shape, _TYPE_NAMES[code], f"cuda:{card}", owner=imported)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype(self._tensor.type())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def address(self) -> int:
        """The device pointer, or 0 if there are no elements."""
        return self._tensor.address()

    @property
    def device(self) -> Device:
        return self._device

    def numpy(self, *, stream: int = 0) -> Array:
        """A copy on the host."""
        _dtype(self._tensor.type())  # NumPy may have to learn it first.
        return self._tensor.download(stream_handle(stream))

    def copy_from(self, array: Array, *, stream: int = 0) -> None:
        """Overwrites the elements with those of an array of the same type and shape."""
        self._tensor.upload(_dense(array), stream_handle(stream))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, int(self._device.name.partition(":")[2])

    def __dlpack__(
        self,
        *,
        stream: int | None = None,  # Nothing of ferrule's is in flight, so none need wait.
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        place = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != place):
            raise BufferError("a DeviceTensor is only shared where it lies; numpy() copies it")
        if self._tensor.type() not in _DLPACK_TYPES:
            raise BufferError(f"ferrule cannot share {self._tensor.type()} through DLPack")
        code, bits, _ = _DLPACK_TYPES[self._tensor.type()]
        return self._tensor.export(self, code, bits, place[1]).__dlpack__(max_version=max_version)

    def __repr__(self) -> str:
        described = f"{self._tensor.type()} {list(self.shape)}"
        return f"<ferrule.DeviceTensor {described} on {self._device.name}>"


def pinned_empty(shape: Sequence[int], dtype: DTypeLike, device: str | Device = "cuda") -> Array:
    """A NumPy array whose elements are not set. For a CUDA card, its memory is pinned.

    A run then copies a large input straight from it, or an output that `out` names straight to it.
    On other devices it is an ordinary array. Making one is slow, so keep it from run to run.
    """
    return _core.pinned_empty(_opened(device)._device, _type_name(dtype), _sizes(shape))


def is_on_card(value: object) -> bool:
    where = getattr(value, "__dlpack_device__", None)
    return where is not None and where()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)


def shared(what: str, value: object, stream: int) -> DeviceTensor:
    """The value as a DeviceTensor, with no copy."""
    if isinstance(value, DeviceTensor):
        return value
    try:
        return DeviceTensor.from_dlpack(value, stream=stream)
    except InvalidArgument as error:
        raise InvalidArgument(f"{what}: {error}") from None


def stream_handle(stream: int) -> int:
    return _arguments.whole_number("stream", stream, 0, 2**64 - 1)


def _opened(device: str | Device) -> Device:
    return device if isinstance(device, Device) else Device(device)


def _sizes(shape: Sequence[int]) -> list[int]:
    if not isinstance(shape, Sequence):
        raise InvalidArgument(f"shape: expected a list of sizes, got {shape!r:.80}")
    return [_arguments.whole_number("a size", size, 0, sys.maxsize) for size in shape]


def _dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    return np.dtype(dtype)


def _type_name(dtype: DTypeLike) -> str:
    try:
        return _dtype(dtype).name
    except TypeError:
        raise InvalidArgument(f"dtype: expected one of NumPy's, got {dtype!r:.80}") from None


def _dense(array: object) -> Array:
    if not isinstance(array, np.ndarray):
        raise InvalidArgument(f"expected a NumPy array, got {type(array).__name__}")
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def _is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return 0 in shape or all(
        size == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )
