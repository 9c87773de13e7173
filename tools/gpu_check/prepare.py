"""Makes a model small enough to carry: `python -m gpu_check.prepare MODEL.onnx FOLDER`"""

import dataclasses
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpu_check import networks
from gpu_check.networks import Network, Node, with_last_reads

CALIBRATION_SEED = 1000

# Which input is a weight, and from how many elements it is seeded rather than carried. A small
# table may be no weight at all, as a detector's anchors are not.
WEIGHTS = {"Conv": (1, 4096), "Gemm": (1, 4096), "MatMul": (1, 4096), "Gather": (0, 1 << 17)}


def plain_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value).tolist()
    return value.decode() if isinstance(value, bytes) else value


def read(graph: onnx.GraphProto) -> Network:
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant":
            arrays[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        else:
            attributes = {each.name: plain_value(each) for each in node.attribute}
            nodes.append(Node(node.op_type, list(node.input), list(node.output), attributes))
    return Network(nodes, graph.output[0].name, {}, arrays)


def seed(original: Network, stored: set[str]) -> Network:
    """Replaces each large weight by the deviations of its rows."""
    network = dataclasses.replace(original, seeded={}, arrays=dict(original.arrays))
    for node in original.nodes:
        position, least = WEIGHTS.get(node.op, (0, math.inf))
        if (name := node.inputs[position]) not in stored:
            continue
        array = original.arrays[name]
        if array.dtype == np.float32 and array.size >= least:
            network.seeded[name] = list(array.shape)
            network.arrays[name] = np.sqrt(np.square(array).reshape(len(array), -1).mean(1))
    return network


def calibrate(network: Network, original: Network, name: str) -> None:
    """Gives each channel of a convolution about the mean and deviation that it has in the original.

    Otherwise the signal would fade or blow up on its way, and a comparison would show nothing.
    """
    import torch

    from gpu_check.peer.interpreter import evaluate, tensors

    feeds = networks.feeds(name, CALIBRATION_SEED)
    wanted, values = (tensors(each.constants() | feeds) for each in (original, network))

    def adjust(node: Node) -> None:
        weight, bias = node.inputs[1:]
        deviation, mean = torch.std_mean(values[node.outputs[0]], (0, 2, 3))
        wanted_deviation, wanted_mean = torch.std_mean(wanted[node.outputs[0]], (0, 2, 3))
        # Channels that are mostly cut off make a random network amplify rounding, and blow up.
        wanted_mean = torch.maximum(wanted_mean, wanted_deviation / 2)
        # A channel that is all but dead must not be blown up.
        gain = ((wanted_deviation + 1e-12) / (deviation + 1e-12)).clamp(max=8)
        values[bias] = (values[bias] - mean) * gain + wanted_mean
        values[weight] = values[weight] * gain.reshape(-1, 1, 1, 1)
        network.arrays[bias] = values[bias].numpy()
        scaled = network.arrays[weight].T * gain.numpy()
        network.arrays[weight] = np.ascontiguousarray(scaled.T)

    for node, last_reads in with_last_reads(network.nodes):
        evaluate(node, wanted)
        evaluate(node, values)
        is_conv_with_bias = node.op == "Conv" and len(node.inputs) == 3
        if is_conv_with_bias and values[node.outputs[0]][0, 0].numel() > 1:
            adjust(node)
            evaluate(node, values)
        for read in last_reads:
            del values[read], wanted[read]


def store(network: Network, model: onnx.ModelProto, stem: Path) -> None:
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    offset = 0
    for name, shape in network.seeded.items():
        tensor, length = initializers.pop(name), 4 * math.prod(shape)
        tensor.CopyFrom(onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": f"{stem.name}.weights", "offset": offset, "length": length}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += length
    for name, tensor in initializers.items():
        tensor.CopyFrom(numpy_helper.from_array(network.arrays[name], name))
    stem.with_suffix(".onnx").write_bytes(model.SerializeToString())
    network.save(stem)


def main() -> None:
    source, folder = map(Path, sys.argv[1:])
    model = onnx.load(source)
    original = read(model.graph)
    network = seed(original, {tensor.name for tensor in model.graph.initializer})
    if network.seeded:
        calibrate(network, original, source.stem)
    folder.mkdir(parents=True, exist_ok=True)
    store(network, model, folder / source.stem)


if __name__ == "__main__":
    main()
