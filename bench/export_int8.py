"""Writes the int8 files to .cache/models, skipping those already there.

    pip install -r bench/requirements-export.txt
    python -m bench.export_int8 [MODEL ...]

`python -m bench.export_models` makes the float32 files that they come from.
"""

import argparse
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnx import version_converter
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

from bench import models

CALIBRATION_INPUTS = 4
PER_CHANNEL_OPSET = 13

# The types of the weights in sentence-transformers' exports for avx512_vnni and for avx2.
DYNAMIC = {"minilm-st-qint8": QuantType.QInt8, "minilm-st-quint8": QuantType.QUInt8}
TRANSFORMERS = ("minilm", "distilbert", "vit-b16")


def box_decoding(graph: onnx.GraphProto) -> list[str]:
    """The nodes of a YOLO's head that follow its branches of convolutions, cv2 and cv3.

    They join boxes in pixels to scores below 1, and no scale of 8 bits suits both.
    """
    head = re.escape(graph.node[-1].name.rpartition("/")[0])
    return [node.name for node in graph.node if re.match(f"{head}/(?!cv[23])", node.name)]


def write_static(source: str, file: Path) -> None:
    """In the QDQ format: u8 activations, and s8 weights with a scale for each channel."""
    model = onnx.load(models.path(source))
    if model.opset_import[0].version < PER_CHANNEL_OPSET:
        model = version_converter.convert_version(model, PER_CHANNEL_OPSET)
    seeds = range(models.CALIBRATION_SEED, models.CALIBRATION_SEED + CALIBRATION_INPUTS)
    inputs = (models.feeds(source, seed) for seed in seeds)
    quantize_static(
        model,
        file,
        SimpleNamespace(get_next=lambda: next(inputs, None)),
        quant_format=QuantFormat.QDQ,
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
        op_types_to_quantize=["MatMul", "Gemm"] if source in TRANSFORMERS else None,
        nodes_to_exclude=box_decoding(model.graph) if source.startswith("yolo") else None,
    )


def write_dynamic(source: str, weights: QuantType, file: Path) -> None:
    """With the settings that sentence-transformers has Optimum use for its own int8 exports.

    Unlike the quantiser's defaults, they cover attention's products of two computed operands.
    """
    quantize_dynamic(
        onnx.load(models.path(source)),
        file,
        per_channel=True,
        weight_type=weights,
        extra_options={"WeightSymmetric": True, "MatMulConstBOnly": False},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Quantise the benchmark models.")
    parser.add_argument("models", nargs="*", default=["all"], help="names, main, extra or all")
    for name in models.select_int8(parser.parse_args().models):
        target = models.CACHE / f"{name}.onnx"
        if target.exists():
            continue
        # Built aside, so that an interrupted export leaves nothing to be skipped next time.
        with tempfile.TemporaryDirectory(dir=models.CACHE) as folder:
            file = Path(folder) / target.name
            if name in DYNAMIC:
                write_dynamic(models.INT8[name], DYNAMIC[name], file)
            else:
                write_static(models.INT8[name], file)
            file.replace(target)
        print(f"wrote {target}", flush=True)


if __name__ == "__main__":
    main()
