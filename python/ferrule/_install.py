"""Puts the package in `_drop_in` where programs look for ONNX Runtime's."""

import importlib
import os
import sys

from ferrule._errors import Error

_FOLDER = os.path.join(os.path.dirname(__file__), "_drop_in")


def install_as_onnxruntime() -> None:
    """Makes `import onnxruntime` give ferrule's stand-in, in this process and in those that
    `multiprocessing` starts. No file changes, and calling it again does nothing.

    Raises Error if the real package is imported already, since its users would keep it.
    """
    imported = sys.modules.get("onnxruntime")
    if hasattr(imported, "ferrule_version"):
        return
    if imported is not None:
        raise Error(
            f"{imported!r} is imported already: call install_as_onnxruntime() before the imports "
            "that need it, or start the program with `ferrule exec`"
        )
    sys.path.insert(0, _FOLDER)
    try:
        importlib.import_module("onnxruntime")
    finally:
        # Programs take the first entry for their own folder.
        sys.path.remove(_FOLDER)
        sys.path.insert(1, _FOLDER)
