# ruff: noqa: F401
from ferrule._binding import IOBinding
from ferrule._ep_devices import OrtDevice, get_ort_device_type
from ferrule._lacking import SparseTensor
from ferrule._ort_value import OrtValue

from .._session import InferenceSession

Session = InferenceSession
