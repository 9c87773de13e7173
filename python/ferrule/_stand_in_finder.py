"""Finds ferrule's stand-ins for other engines, for `import` and for `importlib.metadata`.

`ferrule exec` loads a copy of this at the start of every Python from 3.8 on. So it imports nothing
new until it is asked for one of them, and its annotations are strings.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder


class Finder:
    """An entry for `sys.meta_path` that serves what is in `folder`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        # Where ferrule is built and not installed, the folder of `exec` has a link to it.
        if name not in ("onnxruntime", "tensorrt", "ferrule"):
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [self.folder])

    def find_distributions(
        self, context: "DistributionFinder.Context | None" = None
    ) -> "Iterable[Distribution]":
        """Answers only a program that asks by name. One that lists what is installed, or searches
        certain folders as pip does, gets the truth."""
        if context is None or "path" in vars(context):
            return ()
        module = (context.name or "").lower().replace("-", "_").partition("_")[0]
        if self.find_spec(module) is None:
            return ()
        from importlib.metadata import distributions

        folder = os.path.join(self.folder, "package-metadata")
        return distributions(name=context.name, path=[folder])
