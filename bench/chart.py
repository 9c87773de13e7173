"""The latency benchmark's ratios as a bar chart."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench import processor

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
COLOURS = ("#9ec5e8", "#1f62a8", "#0b2f55")
STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "ferrule",  # The same figures give the same file.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "ytick.left": False,
}


def draw(
    ratios: Mapping[int, Mapping[str, float]], peers: Sequence[str], label: str, file: Path
) -> None:
    """`ratios` is by thread count, then by model. The file's suffix picks the format."""
    names = list(next(iter(ratios.values())))
    thickness = 0.8 / len(ratios)
    rivals = " and ".join(TITLES[peer] for peer in peers)
    with matplotlib.rc_context(STYLE):
        size = 6.4, 1.1 + 0.19 * len(names) * len(ratios)
        figure = Figure(size, layout="constrained")
        axes = figure.subplots()
        for index, (threads, colour) in enumerate(zip(ratios, itertools.cycle(COLOURS))):
            places = [row - 0.4 + (index + 0.5) * thickness for row in range(len(names))]
            widths = [ratios[threads][name] for name in names]
            legend = "1 thread" if threads == 1 else f"{threads or 'all'} threads"
            bars = axes.barh(places, widths, thickness, color=colour, label=legend)
            axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
        axes.axvline(1, color="#333333", linewidth=0.8, linestyle="--")
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()
        axes.margins(x=0.08, y=0.02)
        axes.set_title(f"Speed-up over {'the faster of ' * (len(peers) > 1)}{rivals}", loc="left")
        axes.set_xlabel(f"Ratio of median latencies; {label}, batch 1; {processor.name()}")
        figure.legend(loc="outside lower center", ncols=len(ratios), frameon=False)
        figure.savefig(file, metadata={"Date": None})
