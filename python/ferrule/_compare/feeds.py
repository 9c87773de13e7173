"""Made-up inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule._compare.graph import Graph, Values
from ferrule._errors import InvalidArgument
from ferrule._model import ModelInfo, NodeArg

Axes = list[int | str | None]


class Guess(NamedTuple):
    """Sizes for dynamic axes."""

    length: int = 16
    side: int = 224
    """Of a picture."""
    head: int = 64
    """Of a decoder's cache."""


_GUESSES = (Guess(), Guess(head=128), Guess(512, 64), Guess(1, 1))
_NEW_TOKENS = 8  # The room that a "max_length" leaves after the prompt.
_WORDS = ("the quick brown fox", "jumps over", "the lazy dog", "1")
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


def guesses(
    info: ModelInfo,
    graph: Graph | None,
    given: Mapping[str, Any],
    shapes: Mapping[str, Sequence[int]],
    seed: int,
) -> Iterator[Values]:
    """Sets of feeds to try in turn. Each has the `given` ones, and makes up the others."""
    names = [each.name for each in info.inputs]
    for name in (*given, *shapes):
        if name not in names + [each.name for each in info.overridable_initializers]:
            listed = ", ".join(f'"{each}"' for each in names) or "none"
            raise InvalidArgument(f'there is no input "{name}": the model\'s are {listed}')
    known = {name: tuple(shape) for name, shape in shapes.items()}
    for name, value in given.items():
        if isinstance(value, np.ndarray) and known.setdefault(name, value.shape) != value.shape:
            raise InvalidArgument(f'input "{name}" is {list(value.shape)}, and not of that shape')
    declared = {
        each.name: graph.declared_shape(each.name)
        if graph and each.name in graph.inputs  # A name that is not UTF-8 is spelt otherwise there.
        else each.shape
        for each in info.inputs
    }
    named = {
        axis: size
        for name, shape in known.items()
        for axis, size in zip(declared.get(name) or (), shape, strict=False)
        if isinstance(axis, str)
    }
    missing = [each for each in info.inputs if each.name not in given]
    tried = []
    for guess in _GUESSES:
        sizes = dict(named)
        guessed = [
            known[each.name]
            if each.name in known
            else _shape(each, declared[each.name], sizes, guess)
            for each in missing
        ]
        if guessed in tried and (guess.length > 1 or not missing):
            continue
        tried.append(guessed)
        random = np.random.default_rng(seed)
        made = {}
        for each, shape in zip(missing, guessed, strict=True):
            try:
                value = _value(each.name.lower(), each.type, shape, random, guess.length == 1)
            except (MemoryError, ValueError) as error:
                raise InvalidArgument(
                    f'cannot make up input "{each.name}" of shape {list(shape)}: {error}'
                ) from None
            made[each.name] = value
        lengths = [shape[1] for shape in (*known.values(), *guessed) if len(shape) > 1]
        for each in missing:  # Such as "input_lengths", beside a batch of sequences.
            name = each.name.lower()
            if "length" in name and each.type.startswith("tensor(int") and lengths:
                if "max" in name:
                    made[each.name][...] = lengths[0] + _NEW_TOKENS
                elif "min" not in name and guess.length > 1:
                    made[each.name][...] = lengths[0]
        yield made | dict(given)


def _shape(
    declared: NodeArg, axes: Axes | None, sizes: dict[str, int], guess: Guess
) -> tuple[int, ...]:
    """Adds to `sizes` what it chooses for a named axis."""
    if "map(" in declared.type:
        return ()
    if axes is None:
        raise InvalidArgument(
            f'input "{declared.name}" has no declared shape: give --shapes or --input'
        )
    shape = []
    for index, axis in enumerate(axes):
        name = axis.lower() if isinstance(axis, str) else ""
        if isinstance(axis, int):
            size = axis
        elif "batch" in name or (index == 0 and len(axes) > 1 and "seq" not in name):
            size = 1
        elif "past" in name and "+" not in name:  # A decoder's first step.
            size = 0
        elif "cache_dim" in name or "head_" in name:
            size = guess.head
        elif len(axes) == 4 and "seq" not in name:
            size = 3 if "channel" in name or (index == 1 and axes[3] not in (1, 3)) else guess.side
        else:
            size = guess.length
        shape.append(sizes.setdefault(axis, size) if isinstance(axis, str) else size)
    return tuple(shape)


def _value(
    name: str, kind: str, shape: tuple[int, ...], random: np.random.Generator, plain: bool
) -> Any:
    """With `plain`, all integers are 1, which nearly any table has."""
    container, _, item = kind.removesuffix(")").partition("(")
    if container == "optional":
        return _value(name, item, shape, random, plain)
    if container == "seq":
        return [_value(name, item, shape, random, plain) for _ in range(2)]
    if container == "map":
        key, _, item = item.partition(",")
        return {"1" if key == "string" else 1: _value(name, item, (), random, plain).item()}
    dtype = dtype_of(item)
    if item == "string":
        return np.resize(np.array(_WORDS, dtype), shape)
    if "mask" in name or np.prod(shape) == 1:  # One number is a setting, such as a speed.
        return np.full(shape, "use_cache" not in name).astype(dtype)
    if item == "bool":
        return random.random(shape) < 0.5
    if "int" not in item:
        return random.random(shape).astype(dtype)
    if "position" in name:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype, order="C")
    if not plain and item == "uint8":
        return random.integers(0, 256, shape).astype(dtype)
    if re.search("type|segment", name):
        return np.zeros(shape, dtype)
    if not plain and re.search("ids|token|^(input|text|x)$", name):
        return random.integers(1, 100, shape).astype(dtype)
    return np.ones(shape, dtype)


def dtype_of(element: str) -> np.dtype[Any]:
    if element not in np.sctypeDict and element not in _DTYPES:
        import ml_dtypes  # noqa: F401  It teaches NumPy the other types.
    return np.dtype(_DTYPES.get(element) or re.sub(r"^(float\d)e", r"\1_e", element))
