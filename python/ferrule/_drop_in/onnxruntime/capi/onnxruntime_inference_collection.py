# ruff: noqa: F401
from .._binding import IOBinding
from .._devices import OrtDevice, get_ort_device_type
from .._session import InferenceSession
from .._unsupported import SparseTensor
from .._value import OrtValue

Session = InferenceSession
