"""Launches of the kernels that stand for several of a model's operators."""

from collections.abc import Iterator

from compile_cuda import Variant

from gpu_opinions.launches import Launch, walk


def max_pool_series(_: Variant) -> Iterator[Launch]:
    """Three pools of 5 by 5, over a whole picture and over a tile of one."""
    for side, channels, wide in (20, 128, True), (40, 3, False):
        axis = {"size": side, "radius": 2, "tile": 20}
        lanes = 4 if wide else 1
        fields = {
            "groups": walk((channels // lanes, [lanes, lanes])),
            "down": axis | {"x_step": side * channels, "y_step": 3 * side * channels},
            "across": axis | {"x_step": channels, "y_step": 3 * channels},
            "count": 3,
            "part_step": channels,
            "wide": wide,
        }
        yield Launch(f"{side} by {side}", "MaxPoolSeriesParameters", fields)
