"""The seeded choices from which one node is made: an opset, a type, shapes and values."""

import functools
import math
import random

import numpy as np
from onnx import AttributeProto, defs

from single_node import Node, i64

OPSETS = range(7, 29)
MOST_ELEMENTS = 3000
TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(string)": object,
    "tensor(bool)": np.bool_,
    "tensor(float16)": np.float16,
    **{f"tensor({u}int{n})": f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)},
}
WORDS = ["", "a", "A", "b", "ab", "a b", " a  b ", "é", "1,2"]


class Unfit(Exception):
    """The operator cannot follow the tensor that it was offered."""


@functools.cache
def schema_of(operator, opset):
    try:
        return defs.get_schema(operator, opset)
    except defs.SchemaError:
        return None


@functools.cache
def types_of(operator, opset):
    """Those that the first input may have. An operator outside the standard gets float32."""
    schema = schema_of(operator, opset)
    if schema is None or not schema.inputs:
        return [np.dtype(np.float32)]
    names = {name.removeprefix("seq(").replace("))", ")") for name in schema.inputs[0].types}
    return [np.dtype(TYPES[name]) for name in sorted(names) if name in TYPES]


class Draw(random.Random):
    """A recipe draws its operands from this, and hands them to `node`.

    Most floats are small multiples of 1/8. Their sums and products are exact, so ties and halves
    are common and fall the same way in any engine.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = self.choice([*OPSETS, 11, 13, 13, 17, 18, 19, 21, 22, 23, 24, 25, 26])
        self.has_empty_axes = self.chance(0.2)
        self.has_odd_values = False
        self.given = None  # What the node must take as its first operand.
        self.earlier = []  # What it may take as another.
        self.operator = self.type = None

    def begin(self, operator):
        self.operator = operator
        types = types_of(operator, self.opset)
        if not types:
            raise Unfit
        if self.given is None:
            self.type = np.dtype("f4") if "f4" in types and self.chance(0.6) else self.choice(types)
        elif self.given.dtype in types:
            self.type = self.given.dtype
        else:
            raise Unfit

    def chance(self, probability=0.5):
        return self.random() < probability

    def one_of(self, *choices):
        return self.choice(choices)

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def flag(self):
        return self.one_of(None, 0, 1, 1)

    def size(self):
        if self.has_empty_axes and self.chance(0.25):
            return 0
        return (
            self.one_of(7, 8, 9, 16, 17, 33) if self.chance(0.12) else self.one_of(1, 1, 2, 3, 4, 5)
        )

    def shape(self, least=0, most=4):
        while True:
            shape = [self.size() for _ in range(self.randint(least, most))]
            if math.prod(max(size, 1) for size in shape) <= MOST_ELEMENTS:
                return shape

    def counts(self, length, low, high):
        return [self.randint(low, high) for _ in range(length)]

    def axis(self, rank):
        return self.randrange(-rank, rank) if rank else self.one_of(0, -1)

    def axes(self, rank):
        chosen = self.sample(range(rank), self.randint(0, rank))
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def integers(self, shape, low, high, dtype=np.int64):
        """From `low` to `high`, both included."""
        if math.prod(shape) > 20 * MOST_ELEMENTS:
            raise Unfit
        return np.asarray(self.arrays.integers(low, max(low, high) + 1, shape)).astype(dtype)

    def values(self, shape, dtype=None, low=-4, high=4):
        dtype = np.dtype(dtype or self.type)
        if dtype.kind == "O":
            return np.array(
                np.array(WORDS, object)[self.integers(shape, 0, len(WORDS) - 1)], object
            )
        if dtype.kind == "b":
            return self.integers(shape, 0, 1, dtype)
        if dtype.kind != "f":
            least = math.ceil(max(low, 0) if dtype.kind == "u" else low)
            return self.integers(shape, least, 2 * high, dtype)
        return np.asarray(self.integers(shape, int(8 * low), int(8 * high)) / 8, dtype)

    def positive(self, shape, dtype=None):
        return self.values(shape, dtype, 0.5, 2)

    def weights(self, *shape):
        return self.values(shape, None, -1, 1)

    def with_odd_values(self, x):
        """NaN and infinities among floats, and the ends of their range among integers."""
        if not self.has_odd_values or x.dtype.kind not in "fiu":
            return x
        if x.dtype.kind == "f":
            odd = [np.nan, np.inf, -np.inf, -0.0, 100, -100]
        else:
            odd = [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, np.iinfo(x.dtype).max - 1]
        for _ in range(min(x.size, 3)):
            x.flat[self.randrange(x.size)] = self.choice(odd)
        return x

    def x(self, least=0, most=4, shape=None, **limits):
        """The first operand, of a rank from `least` to `most` or of this very shape."""
        if self.given is None:
            return self.values(self.shape(least, most) if shape is None else shape, **limits)
        if limits or shape is not None or not least <= self.given.ndim <= most:
            raise Unfit
        return self.given

    def odd_x(self, least=0, most=4):
        return self.with_odd_values(self.x(least, most))

    def within(self, shape):
        """A shape that broadcasts to this one."""
        tail = shape[self.one_of(0, 0, self.randint(0, len(shape))) :]
        return [1 if self.chance(0.3) else size for size in tail]

    def against(self, shape):
        """A shape that broadcasts with this one, and may enlarge it."""
        if self.chance(0.7):
            return self.within(shape)
        return self.shape(0, 1) + [self.size() if size == 1 else size for size in shape]

    def partner(self, x):
        twins = [y for y in self.earlier if y.dtype == x.dtype and y.shape == x.shape]
        if twins and self.chance():
            return self.choice(twins)
        return self.with_odd_values(self.values(self.against(x.shape)))

    def scalar(self, value, dtype=None):
        """Exporters also write a list of one."""
        return np.array([value] if self.chance(0.2) else value, dtype or self.type)

    def node(self, *operands, outputs=(1,), **named):
        """Each named value becomes an input or an attribute as the opset has it, or is dropped."""
        schema = schema_of(self.operator, self.opset)
        named = {name: value for name, value in named.items() if value is not None}
        operands = list(operands)
        if schema is not None:
            for formal in schema.inputs[len(operands) :]:
                value = named.pop(formal.name, None)
                operands.append(i64(value) if isinstance(value, list) else value)
            kinds = {name: formal.type for name, formal in schema.attributes.items()}
            named = {k: as_attribute(v, kinds[k]) for k, v in named.items() if k in kinds}
        while operands and operands[-1] is None and self.chance(0.8):
            operands.pop()
        node = Node(self.operator, *operands, outputs=outputs, opset=self.opset)
        node.attributes = {name: value for name, value in named.items() if value != []}
        return node


def as_attribute(value, kind):
    if not isinstance(value, np.ndarray):
        return value
    if kind == AttributeProto.FLOAT:
        return float(value.item())
    return value.item() if kind == AttributeProto.INT else value.tolist()
