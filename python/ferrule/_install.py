"""Puts the package in `_drop_in` where programs look for ONNX Runtime's."""

import importlib
import os
import sys

from ferrule._errors import Error
from ferrule._stand_in_finder import Finder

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
    import_stand_in()

    import multiprocessing

    # A spawned child gets `sys.path` and these settings, but not `sys.meta_path`.
    settings = getattr(multiprocessing.current_process(), "_config", {})
    settings["ferrule"] = _FinderForChildren()


def import_stand_in() -> None:
    """Imports it as `onnxruntime`."""
    _add_finder()
    importlib.import_module("onnxruntime")
    # For children that are given this path. Programs take the first entry for their own folder.
    sys.path.insert(1, _FOLDER)


class _FinderForChildren:
    """Adds the finder to the process that unpickles it."""

    def __reduce__(self) -> tuple[object, ...]:
        return _add_finder, ()


def _add_finder() -> _FinderForChildren:
    sys.meta_path.insert(0, Finder(_FOLDER))
    return _FinderForChildren()  # For the child's own children.
