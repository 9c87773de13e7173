"""ONNX Runtime's default logger."""

import os
import sys
import warnings
from collections.abc import Callable

from ferrule._options import SessionOptions

Callback = Callable[[int, str, str, str, str], object]

VERBOSE, INFO, WARNING = 0, 1, 2
_LETTERS = "VIWEF"  # One for each severity.

_FORCED = os.environ.get("FERRULE_LOG") == "1"
"""Whether all goes to standard error too, whatever the program asks."""

_least_severity = WARNING
_callback: Callback | None = None


def set_default_logger_severity(severity: int, /) -> None:
    global _least_severity
    if severity not in range(len(_LETTERS)):
        raise RuntimeError(f"severity: expected 0 (verbose) to 4 (fatal), got {severity!r}")
    _least_severity = severity


def set_default_logger_verbosity(level: int, /) -> None:
    """ferrule's verbose messages have no levels."""


def set_default_logger_callback(callback: Callback | None, severity: int = WARNING) -> None:
    """Sends messages to `callback(severity, category, logid, location, message)`."""
    global _callback
    if callback is not None:
        set_default_logger_severity(severity)
    _callback = callback


def write(severity: int, message: str, options: SessionOptions, warns: bool = False) -> None:
    """With `warns`, a Python warning takes the place of the line on standard error."""
    wanted, callback = _wants(severity, options.log_severity_level), _callback
    if _FORCED or (wanted and not callback and not warns):
        line = f"[{_LETTERS[severity]}:onnxruntime:{options.logid}, ferrule] {message}\n"
        print(line, end="", file=sys.stderr)  # In one piece, since threads share the stream.
    if wanted and callback:
        callback(severity, "onnxruntime", options.logid, "ferrule", message)
    elif wanted and warns:
        warn(message)


def warn(message: str) -> None:
    """A warning that points at the code that called this package."""
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def shows(severity: int, least_severity: int) -> bool:
    """A negative `least_severity` means the default one."""
    return _FORCED or _wants(severity, least_severity)


def _wants(severity: int, least_severity: int) -> bool:
    return severity >= (_least_severity if least_severity < 0 else least_severity)
