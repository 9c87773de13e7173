"""What `import onnxruntime` finds under `ferrule exec`. It gives way to ferrule's own package.

Like the real package, its folder has the C library in `capi`, where onnxruntime-genai looks for it.
"""

import sys

try:
    from ferrule._install import import_stand_in
except ImportError as error:
    raise ImportError(
        f"`ferrule exec` needs the ferrule package in the Python that it runs, {sys.executable}: "
        f"install it with that Python's pip ({error})"
    ) from error

del sys.modules[__name__]
import_stand_in()
sys.modules[__name__].__path__[:0] = __path__
globals().update(vars(sys.modules[__name__]))  # For threads that are waiting with this module.
