"""Small seeded models for the clients. Each takes one picture, [1, 3, 64, 64].

`python client_models.py FOLDER` saves the two detectors, for the GPU check.
"""

import sys

import numpy as np
import onnx

SIDE = 64


def with_weights(text, **shapes):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 18]>' + text)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.normal(0, 0.25, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def small_yolo():
    """YOLOv8's output, from few enough products for an emulated GPU."""
    return with_weights(
        """
        yolo (float[1, 3, 64, 64] images) => (float[1, 8, 16] output0)
        <int64[3] flat = {1, 8, 16}> {
            features = Conv <strides = [4, 4]> (images, stem)
            gates = Sigmoid(features)
            active = Mul(features, gates)
            pooled = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (active)
            logits = Conv(pooled, head)
            anchors = Reshape(logits, flat)
            output0 = Sigmoid(anchors)
        }
        """,
        stem=(8, 3, 4, 4),
        head=(8, 8, 1, 1),
    )


def small_rtdetr():
    """RT-DETR's steps and output: patches, attention, the best queries, sampling at their boxes."""
    return with_weights(
        """
        rtdetr (float[1, 3, 64, 64] images) => (float[1, 10, 6] output0)
        <int64[3] flat = {1, 16, 64}, int64[1] ten = {10}, int64[1] one = {1}, int64[1] two = {2},
         int64[1] zero = {0}> {
            features = Conv <strides = [8, 8]> (images, patches)
            planes = Reshape(features, flat)
            tokens = Transpose <perm = [0, 2, 1]> (planes)
            queries = MatMul(tokens, to_queries)
            likeness = MatMul(queries, planes)
            attention = Softmax(likeness)
            mixed = MatMul(attention, tokens)
            summed = Add(tokens, mixed)
            encoded = LayerNormalization(summed, gain)

            proposals = MatMul(encoded, to_classes)
            strengths = ReduceMax <keepdims = 0> (proposals, two)
            best, chosen = TopK(strengths, ten)
            positions = Squeeze(chosen, zero)
            selected = Gather <axis = 1> (encoded, positions)
            raw_boxes = MatMul(selected, to_boxes)
            boxes = Sigmoid(raw_boxes)

            centres = Slice(boxes, zero, two, two)
            grid = Unsqueeze(centres, one)
            samples = GridSample(features, grid)
            sampled = Squeeze(samples, two)
            context = Transpose <perm = [0, 2, 1]> (sampled)
            logits = MatMul(context, to_classes)
            chances = Sigmoid(logits)
            scores = ReduceMax(chances, two)
            labels = ArgMax <axis = 2> (chances)
            classes = Cast <to = 1> (labels)
            output0 = Concat <axis = 2> (boxes, scores, classes)
        }
        """,
        patches=(16, 3, 8, 8),
        to_queries=(16, 16),
        gain=(16,),
        to_classes=(16, 5),
        to_boxes=(16, 4),
    )


def every_kind_of_field():
    """Has bodies, an omitted input, strings, and attributes of each kind that .ort files hold."""
    model = with_weights(
        """
        fields (float[1, 3, 64, 64] images) => (float[1, 4, side, side] output0)
        <string[2] words = {"b", "a"}, float[4] halves = {1, 1, 0.5, 0.5}> {
            features = Conv <strides = [4, 4]> (images, patches)
            leaked = LeakyRelu <alpha = 0.3> (features)
            small = Resize <mode = "linear"> (leaked, , halves)
            numbers = ai.onnx.ml.LabelEncoder
                <keys_strings = ["a", "b"], values_floats = [2.0, 5.0]> (words)
            factor = ReduceL2 <keepdims = 0> (numbers)
            shape = Shape(small)
            offset = ConstantOfShape <value = float[1] {0.75}> (shape)
            brightness = ReduceMean <keepdims = 0> (images)
            dark = Less(brightness, factor)
            output0 = If (dark) <
                then_branch = yes () => (float[1, 4, side, side] shifted) {
                    scaled = Mul(small, factor)
                    shifted = Add(scaled, offset)
                },
                else_branch = no () => (float[1, 4, side, side] same) { same = Identity(small) }
            >
        }
        """,
        patches=(4, 3, 4, 4),
    )
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    return model


if __name__ == "__main__":
    onnx.save(small_yolo(), f"{sys.argv[1]}/yolo-tiny.onnx")
    onnx.save(small_rtdetr(), f"{sys.argv[1]}/rtdetr-tiny.onnx")
