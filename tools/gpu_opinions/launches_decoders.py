"""Launches of the kernels that language models use."""

from collections.abc import Iterator

from compile_cuda import Variant

from gpu_opinions.launches import Launch, definitions, walk


def packed_rows(variant: Variant) -> Iterator[Launch]:
    bits, rows = definitions(variant)["BITS"], definitions(variant)["ROWS"]
    for depth, columns in (576, 960), (37, 5):
        weights = {"depth": depth, "bits": bits, "block": 32}
        weights |= {"chunks": -(-depth * bits // 128), "blocks": -(-depth // 32)}
        strips = -(-columns // 8)
        fields = {
            "weights": weights,
            "columns": columns,
            "is_wide": depth % 16 == 0,
            "has_residual": 1,
            "matrices": 1,
            "strips": strips,
            "jobs": strips,
            "rows": walk((rows, [columns, depth, columns])),
        }
        yield Launch(f"{depth} by {columns}", "PackedRowsParameters", fields)


def banded(variant: Variant) -> Iterator[Launch]:
    """Spans are data, so a band stands in for them. Each has two blocks of keys."""
    queries = definitions(variant)["ROWS"] // 4
    for size, fours, parts in (64, 16, 1), (6, 2, 2):
        keys = 200 * parts
        fields = {
            "sharers": {"extent": 3, "strides": [size, 0, 0, 0, 0, 0, size]},
            "rows": 3 * queries,
            "all_rows": 3 * queries,
            "row_strides": [3 * size, size, size, 0, 0, 0, 3 * size],
            "column_strides": [1, 1, 1, 0, 0, 0, 1],
            "key_count": keys,
            "depth": size,
            "width": size,
            "wide_keys": size % 4 == 0,
            "wide_values": size % 4 == 0,
            "before": keys,
            "after": keys - queries,
            "scale": size**-0.5,
            "jobs": parts,
            "parts": parts,
            "fours": fours,
        }
        yield Launch(f"heads of {size}", "BandedParameters", fields)


def launches_of(variant: Variant) -> list[Launch]:
    """Empty for a variant that this file has not heard of."""
    if variant.name.startswith("packed_row"):
        return list(packed_rows(variant))
    return list(banded(variant)) if variant.name in ("banded_4", "banded_16") else []
