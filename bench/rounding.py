"""Prints what 16-bit arithmetic costs trained models on real inputs.

An error is the norm of the first output's difference from ONNX Runtime's in float32, over the norm
of that. OpenVINO's default is bfloat16 only on a processor that has it.
"""

import argparse
import functools
from importlib import import_module
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper
from PIL import ImageOps

from bench import engines, models, report, samples, tasks
from bench.accuracy import REFERENCE
from bench.engines import Run
from bench.models import Feeds

NAMES = ("minilm", "resnet50", "vit-b16", "detr", "ocr-detector")

# The mean and the deviation of the pixels that each classifier was trained on.
CLASSIFIERS = {"resnet50": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), "vit-b16": (0.5, 0.5)}


class Errors(NamedTuple):
    fast: float
    float16: float
    openvino: float


def real_feeds(name: str, sample: int) -> Feeds:
    if name not in CLASSIFIERS:
        return samples.calls(name, sample)[0].feeds
    input_name, side = models.PICTURE_INPUTS[name]
    picture = ImageOps.fit(samples.photograph(sample), (side, side))
    return {input_name: tasks.planes(picture, *CLASSIFIERS[name])}


def round_factors(graph: onnx.GraphProto) -> None:
    """Casts both factors of every Conv, MatMul and Gemm to float16, and back."""
    nodes = []
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            for place in (0, 1):
                half, rounded = (f"{node.output[0]}/{step}{place}" for step in ("half", "rounded"))
                nodes += [
                    helper.make_node("Cast", [node.input[place]], [half], to=TensorProto.FLOAT16),
                    helper.make_node("Cast", [half], [rounded], to=TensorProto.FLOAT),
                ]
                node.input[place] = rounded
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def load_rounded(model: onnx.ModelProto) -> Run:
    """Runs it with its factors in float16, and unoptimised, so that the casts stay."""
    round_factors(model.graph)
    api = import_module(REFERENCE)
    options = api.SessionOptions()
    options.graph_optimization_level = api.GraphOptimizationLevel.ORT_DISABLE_ALL
    return functools.partial(api.InferenceSession(model.SerializeToString(), options).run, None)


@functools.cache
def errors(name: str) -> Errors:
    def outputs(run: Run) -> models.Array:
        each = [run(real_feeds(name, sample))[0] for sample in (0, 1)]
        return np.concatenate(each, axis=None, dtype=np.float64)

    def error(run: Run) -> float:
        return float(np.linalg.norm(outputs(run) - exact) / np.linalg.norm(exact))

    file = models.path(name)
    exact = outputs(engines.load(REFERENCE, file))
    return Errors(
        fast=error(engines.load("ferrule", file, precision="fast")),
        float16=error(load_rounded(onnx.load(file))),
        openvino=error(engines.load("openvino", file, precision="default")),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    names = parser.parse_args().models

    report.print_setup(engines.NAMES)
    titles = ["ferrule fast", "float16 factors", "openvino", "fast / float16", "fast / openvino"]
    report.print_header(["Model", *titles])
    for name in names:
        fast, *others = errors(name)
        cells = [f"{each:.1e}" for each in (fast, *others)]
        report.print_row([name, *cells, *(f"{fast / other:.2f}" for other in others)])


if __name__ == "__main__":
    main()
