"""Finds models on the disk: files, folders of them, and Triton's layout."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrule import _core
from ferrule._command_line import printable
from ferrule._errors import Error, InvalidArgument, NotFound
from ferrule._serve import config as configs
from ferrule._serve.messages import Message, messages

_SUFFIXES = (".onnx", ".ort", ".plan")

Stamp = tuple[int, ...]
"""It changes whenever its file does. Empty for a file that is not there."""


@dataclass(frozen=True)
class Source:
    """The files of one version of a model, as they were at one moment."""

    version: int
    path: Path
    config: Message
    label_files: dict[str, Path]
    stamps: tuple[Stamp, ...]
    """Of the model's file and its external weights."""
    label_stamps: tuple[Stamp, ...]

    def mixes_with(self, old: "Source") -> bool:
        """Whether it has some of the old one's files and some new, as in the middle of a copy."""
        return self.stamps != old.stamps and not set(self.stamps).isdisjoint(old.stamps)


State = list[Source] | str
"""A model's files, or what is wrong with them."""


class Repository:
    """Whether a path is a model or a folder of them is settled once, since it may be gone later."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._folders = [path for path in paths if path.is_dir() and not _is_model_folder(path)]
        self._named = [(_name(path), path) for path in paths if path not in self._folders]

    def look(self) -> dict[str, State]:
        """By the models' names. Raises OSError if a folder of models cannot be read."""
        found = [(_name(path), path) for folder in self._folders for path in _models_in(folder)]
        places: dict[str, list[Path]] = {}
        for name, path in self._named + found:
            places.setdefault(name, []).append(path)
        states: dict[str, State] = {}
        for name, paths in places.items():
            try:
                states[name] = _sources(name, paths)
            except Exception as error:  # No fault of one model may end the others.
                states[name] = str(error)
        return states


def _name(place: Path) -> str:
    absolute = Path(os.path.abspath(place))
    return printable(absolute.name if _is_model_folder(place) else absolute.stem)


def _sources(name: str, places: Sequence[Path]) -> list[Source]:
    """The versions to serve, oldest first."""
    place = places[0]
    if others := [other for other in places if not place.samefile(other)]:
        raise InvalidArgument(f'{place} and {others[0]} would both be "{name}": rename or move one')
    if not _is_model_folder(place):
        return [_source(1, place, messages.Config(), {})]
    config, folders = configs.read(place), _version_folders(place)
    versions = configs.chosen_versions(config, list(folders))
    if missing := [each for each in versions or [1] if each not in folders]:
        raise NotFound(f"{place} has no folder for version {missing[0]}")
    labels = {name: place / name for entry in config.output if (name := entry.label_filename)}
    return [_source(each, _model_in(folders[each], config), config, labels) for each in versions]


def _models_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        is_model = path.suffix.lower() in _SUFFIXES or _is_model_folder(path)
        if is_model and not path.name.startswith("."):
            yield path


def _is_model_folder(path: Path) -> bool:
    if not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):  # As lost+found.
        return False
    versions = _version_folders(path).values()
    files = (folder / f"model{suffix}" for folder in versions for suffix in _SUFFIXES)
    return any(map(os.path.exists, [path / configs.NAME, *files]))


def _version_folders(folder: Path) -> dict[int, Path]:
    numbered = (path for path in folder.iterdir() if path.name.isdecimal() and path.is_dir())
    return {int(path.name): path for path in numbered if path.name == str(int(path.name))}


def _model_in(folder: Path, config: Message) -> Path:
    given = config.default_model_filename
    names = [given] if given else [f"model{suffix}" for suffix in _SUFFIXES]
    for path in (folder / name for name in names):
        if path.exists():
            return path / "model.onnx" if path.is_dir() else path  # A folder has its data too.
    raise NotFound(f"{folder} has no {names[0]}")


def _source(version: int, path: Path, config: Message, labels: dict[str, Path]) -> Source:
    stamp = _stamp(path)
    try:
        data = _data_files(path, stamp)
    except Error:
        data = []  # The load says what is wrong.
    stamps = (stamp, *map(_stamp, data))
    return Source(version, path, config, labels, stamps, tuple(map(_stamp, labels.values())))


@functools.lru_cache(maxsize=4096)
def _data_files(path: Path, _: Stamp) -> list[Path]:
    return _core.model_files(path)[1:]


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
