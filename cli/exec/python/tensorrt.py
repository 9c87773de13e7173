"""What `import tensorrt` finds under `ferrule exec`. It gives way to ferrule's own package."""

import importlib
import sys

try:
    stand_in = importlib.import_module("ferrule.tensorrt")
except ImportError as error:
    raise ImportError(
        f"`ferrule exec` needs the ferrule package in the Python that it runs, {sys.executable}: "
        f"install it with that Python's pip ({error})"
    ) from error

sys.modules[__name__] = stand_in
globals().update(vars(stand_in))  # For threads that are waiting with this module.
