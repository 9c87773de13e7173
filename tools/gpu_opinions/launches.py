"""Launches like those of real models, for each CUDA variant whose threads work together.

A launch names the fields of the kernel's parameters, and those that it leaves out are zero.
"""

import dataclasses
import functools
import itertools
import math
import re
import struct
from collections.abc import Iterator
from typing import Any

from compile_cuda import SOURCES, Variant

Fields = dict[str, Any]
SCALARS = {"int": "i", "uint": "I", "float": "f"}


@dataclasses.dataclass
class Launch:
    name: str
    type: str
    fields: Fields

    def words(self) -> list[int]:
        data = b"".join(pack(self.type, self.fields))
        return list(struct.unpack(f"<{len(data) // 4}I", data))


@functools.cache
def declarations() -> str:
    files = sorted((SOURCES / "gpu" / "kernels").glob("*.params"))
    return re.sub(r"//.*", "", "".join(file.read_text() for file in files))


def constant(name: str) -> int:
    return int(name if name.isdigit() else re.findall(rf" {name} = (\d+);", declarations())[0])


def function(name: str) -> int:
    return int(
        re.findall(rf"\({name}, (\d+)\)", (SOURCES / "base" / "functions.inc").read_text())[0]
    )


def pack(kind: str, value: Any) -> Iterator[bytes]:
    """As the .params files lay it out. A Divisor is given by its size."""
    if kind in SCALARS:
        yield struct.pack(f"<{SCALARS[kind]}", value or 0)
    elif kind == "Divisor":
        size = value or 1
        shift = (size - 1).bit_length()
        yield struct.pack("<iII", size, ((2**shift - size) << 32) // size + 1, shift)
    else:
        (body,) = re.findall(rf"struct {kind} {{(.*?)}};", declarations(), re.DOTALL)
        unused = dict(value or {})
        for member, name, length in re.findall(r"(\w+) (\w+)(?:\[(\w+)\])?;", body):
            given = unused.pop(name, None)
            items = list(given or []) if length else [given]
            for item in items + [None] * (constant(length or "1") - len(items)):
                yield from pack(member, item)
        if unused:
            raise KeyError(f"{kind} has no {', '.join(unused)}")


def walk(*axes: tuple[int, list[int]]) -> Fields:
    """Each axis is an extent and the operands' strides, the innermost first."""
    return {
        "count": math.prod(extent for extent, _ in axes),
        "rank": max(len(axes), 1),
        "axes": [{"extent": extent, "strides": strides} for extent, strides in axes],
    }


def definitions(variant: Variant) -> dict[str, int]:
    return {name: int(value) for name, value in (w.split("=") for w in variant.words if "=" in w)}


def products(variant: Variant) -> Iterator[Launch]:
    macros = definitions(variant)
    factors = {None: "kFactorsFloat32", 0: "kFactorsTf32", 1: "kFactorsFloat16"}
    tile_rows, tile_columns = macros.get("TILE_ROWS", 1), macros.get("TILE_COLUMNS", 4)

    def convolution(side: int, taps: int, channels: int, columns: int, wide: bool) -> Fields:
        halves = wide and macros.get("HALVES")

        def pixels(count: int) -> Fields:
            strides = {"image": side * side * count, "y": side * count, "x": count, "channel": 1}
            return strides | {"is_wide": wide and (constant("kEightHalves") if halves else 1)}

        rows, depth = side * side, taps * taps * channels
        pitch = -(-depth // 32) * 32
        axis = {"inputs": side, "outputs": side, "taps": taps, "pad": taps // 2, "dilation": 1}
        packed = {"column": pitch >> macros.get("HALVES", 0), "depth": 1}
        computed = {"column": 1, "depth": columns}
        tiles = {"row_tiles": -(-rows // tile_rows), "column_tiles": -(-columns // tile_columns)}
        return {
            "rows": rows,
            "columns": columns,
            "depth": depth,
            "factors": constant(factors[macros.get("HALVES")]),
            "halves": 0b11001 if halves else 0,
            "channels": channels,
            "down": axis,
            "across": axis,
            "left": pixels(channels),
            "right": packed | {"is_wide": 1, "is_packed": 1} if wide else computed,
            "residual": pixels(columns),
            "result": pixels(columns),
            "has_bias": 1,
            "has_residual": wide,
            "scale": 1.0,
            "residual_scale": 1.0,
            "before": {"function": function("Swish" if wide else "Identity"), "alpha": 1.0},
            "jobs": tiles | {"count": math.prod(tiles.values()), "split_depth": pitch},
            "batch": walk(),
        }

    # The depths take the longest pipeline, of six stages of 64, round more than once.
    yield Launch("3x3 convolution", "ProductParameters", convolution(20, 3, 64, 128, True))
    yield Launch("ragged product", "ProductParameters", convolution(5, 1, 450, 13, False))


def attention(variant: Variant) -> Iterator[Launch]:
    def heads(tokens: int, size: int, wide: bool) -> Fields:
        strides = {"row": 12 * size, "column": 1, "is_wide": wide}
        return dict.fromkeys(["queries", "keys", "values", "attended"], strides) | {
            "query_count": tokens,
            "key_count": tokens,
            "depth": size,
            "width": size,
            "mask": {"column": 1},
            "has_mask": not wide,
            "scale": size**-0.5,
            "jobs": 1,
            "batch": walk(),
        }

    size = definitions(variant).get("TILE_COLUMNS", 64)
    yield Launch("197 tokens", "AttentionParameters", heads(197, size, True))
    yield Launch("ragged and masked", "AttentionParameters", heads(150, size - 3, False))


def lanes(kind: str, finish: str = "0") -> Iterator[Launch]:
    """Teams combine in two rounds if they have more than 16 threads, and otherwise in one."""

    def launch(name: str, count: int, length: int, team: int, across: bool) -> Launch:
        steps, step = (length, count) if across else (length // 4, 4)
        start = 1 if across else length
        result = 1 if finish != "0" else start
        fields = {
            "lanes": walk((count, [start, result])),
            "along": walk((steps, [step] * 4)),
            "wide": not across,
            "team": team,
            "apart": 256 // team if across else 1,
            "team_bits": team.bit_length() - 1,
            "apart_bits": (256 // team).bit_length() - 1 if across else 0,
            "kind": constant(kind),
            "finish": constant(finish),
            "part": steps,
            "share": 1 / length,
            "last_weight": 1.0,
        }
        return Launch(name, "LaneParameters", fields)

    yield launch("rows of 768", 3, 768, 64, False)
    yield launch("80 channels", 400, 80, 16, True)


def top_k() -> Iterator[Launch]:
    for size, k in (8400, 300), (80, 5):
        span = min(size, constant("kTopKFirstSpan"))
        fields = {
            "lanes": walk((2, [size, k, 2 * k])),
            "steps": [1, 1, 2],
            "size": size,
            "k": k,
            "largest": 1,
            "new_runs": -(-size // span),
            "new_span": span,
            "has_indices": 1,
        }
        yield Launch(f"{k} of {size}", "TopKParameters", fields)


def transposes() -> Iterator[Launch]:
    for rows, columns in (64, 400), (3, 21):
        fields = {"rows": rows, "columns": columns, "x_row_stride": columns}
        fields |= {"y_column_stride": rows}
        yield Launch(f"{rows} by {columns}", "TransposeParameters", {"tiles": walk(), **fields})


def launches_of(variant: Variant) -> list[Launch]:
    """Empty for a variant that this file has not heard of."""
    if variant.name.startswith("product"):
        return list(products(variant))
    if variant.name.startswith("attention"):
        return list(attention(variant))
    others = {
        "arg_extreme": lanes("kLaneMax", "kLaneLast"),
        "normalize": lanes("kLaneCentres"),
        "normalize_rows": itertools.islice(lanes("kLaneCentres"), 1),
        "reduce": lanes("kLaneSum", "kLaneMean"),
        "softmax": lanes("kLaneLogSoftmax"),
        "top_k_sort": top_k(),
        "transpose": transposes(),
    }
    return list(others.get(variant.name, []))
