"""Runs at the start of every Python under `ferrule exec`, of any version, Python 2 included.

It takes this folder off `sys.path`, leaves a finder for its stand-ins in its place, and then gives
way to the `sitecustomize` that it hides.
"""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))

if sys.version_info >= (3, 8):  # noqa: UP036
    from _stand_in_finder import Finder

    del sys.modules[Finder.__module__]
    sys.meta_path.insert(0, Finder(folder))

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]

# Python 2 would empty a module that nothing refers to. `site` expects the ImportError that comes if
# there is no other module of this name.
this_module = sys.modules.pop(__name__)
__import__(__name__)
