"""What ONNX's node tests leave out: attributes, dynamic shapes, bad input and `com.microsoft`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ferrule
import test_contrib
import test_generation
import test_transformer_operators
from decoder_nodes import DECODER_NODES
from quantized_nodes import QUANTIZED_NODES
from single_node import (
    MICROSOFT,
    Node,
    assert_misshapen_inputs_are_refused_by_name_or_run,
    byte,
    f32,
    i32,
    i64,
    real,
)
from tools import list_operators

FORMS = pytest.mark.parametrize("form", ["static", "dynamic", "weights"])


def assert_same(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)


def recurrent(operator, gates, **attributes):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    inputs = [real(5, 3, 6), real(ways, gates * 5, 6), real(ways, gates * 5, 5)]
    inputs += [real(ways, gates * 10), i32([5, 0, 2]), real(ways, 3, 5)]
    if operator == "LSTM":
        inputs += [real(ways, 3, 5), real(ways, 15)]
    outputs = [1] * (3 if operator == "LSTM" else 2)
    return Node(operator, *inputs, outputs=outputs, hidden_size=5, **attributes)


def roi_align(opset=16, **attributes):
    boxes = f32([[1, 2, 6, 7], [-9, -4, 30, 5], [3, 3, 3.2, 3.1], [-90, -70, 200, 100]])
    inputs = [real(2, 3, 8, 9), boxes, i64([1, 0, 1, 0])]
    return Node("RoiAlign", *inputs, opset=opset, output_height=2, output_width=3, **attributes)


def suppression(**attributes):
    limits = [i64([20]), f32([0.3]), f32([-0.5])]
    return Node("NonMaxSuppression", abs(real(2, 60, 4)), real(2, 3, 60), *limits, **attributes)


def projected(*optional, **attributes):
    inputs = [real(2, 3, 5), real(5, 24), real(24), *optional]
    return Node(f"{MICROSOFT}.Attention", *inputs, num_heads=2, **attributes)


def multi_head(*inputs, **attributes):
    return Node(
        f"{MICROSOFT}.MultiHeadAttention", real(2, 3, 8), *inputs, num_heads=2, **attributes
    )


def fused_conv(*residual, **attributes):
    inputs = [real(1, 2, 5, 5), real(3, 2, 3, 3), real(3), *residual]
    return Node(f"{MICROSOFT}.FusedConv", *inputs, pads=[1, 1, 1, 1], **attributes)


def embedding(*optional):
    ids = [i32([[1, 4, 2], [0, 3, 3]]), i32([[0, 0, 1], [0, 1, 1]])]
    inputs = [*ids, real(5, 8), real(4, 8), real(2, 8), real(8), real(8), *optional]
    return Node(f"{MICROSOFT}.EmbedLayerNormalization", *inputs, outputs=(1, 1, 1), epsilon=1e-5)


SCALE = f32(0.02)
ZERO = np.array(120, np.uint8)
PADDING = i32([[1, 1, 0], [1, 0, 0]])
LIKE_ONNX_RUNTIME = [
    recurrent("LSTM", 4, direction="bidirectional"),
    recurrent("LSTM", 4, direction="reverse", clip=0.6, input_forget=1),
    recurrent(
        "LSTM",
        4,
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 1.2],
    ),
    recurrent("GRU", 3, direction="bidirectional", linear_before_reset=1),
    recurrent("GRU", 3, direction="reverse", clip=0.6),
    recurrent("RNN", 1, direction="bidirectional", activations=["Relu", "Tanh"], clip=2.0),
    suppression(),
    suppression(center_point_box=1),
    roi_align(opset=10),
    roi_align(spatial_scale=0.5),
    roi_align(sampling_ratio=3, coordinate_transformation_mode="output_half_pixel"),
    roi_align(sampling_ratio=1, mode="max"),
    Node(
        "MaxRoiPool",
        real(2, 2, 8, 9),
        f32([[1, 0, 1, 7, 6], [0, 4, 4, 19, 11]]),
        pooled_shape=[2, 4],
    ),
    Node("QuantizeLinear", real(2, 3, 4), abs(real(4)) / 50, byte(4, dtype=np.int8), axis=-1),
    Node("QuantizeLinear", real(2, 5), abs(real(2, 3)) / 50, byte(2, 3), block_size=2),
    Node("DequantizeLinear", byte(5, 2), real(3, 2), byte(3, 2), axis=0, block_size=2),
    Node("DequantizeLinear", i32([7, -90000]), SCALE, opset=10),
    Node("DynamicQuantizeLinear", real(7, 9), outputs=(1, 1, 1)),
    Node("ConvInteger", byte(2, 4, 5, 5), byte(6, 2, 3, 3), ZERO, ZERO, group=2, pads=[1, 0, 2, 1]),
    Node(
        "QLinearConv",
        *[
            byte(1, 2, 5, 5),
            SCALE,
            ZERO,
            byte(3, 2, 2, 2),
            f32([0.01, 0.02, 0.03]),
            np.full(3, 9, np.uint8),
        ],
        *[f32(0.37), ZERO, i32([100, -3000, 0])],
        auto_pad="SAME_LOWER",
    ),
    Node(
        "QLinearMatMul",
        byte(2, 3, 4),
        SCALE,
        ZERO,
        byte(4, 2),
        f32([0.01, 0.03]),
        byte(2),
        f32(0.37),
        ZERO,
    ),
    Node("DFT", real(2, 7, 3, 2), i64(11), opset=17),
    Node("DFT", real(2, 3, 16, 2), i64(12), inverse=1),
    Node("STFT", real(2, 50, 1), i64(7), real(12)),
    Node("Unique", byte(3, 9, dtype=np.int8) // 127, outputs=(1, 1, 1, 1), axis=1, sorted=0),
    Node("Col2Im", real(2, 12, 12), i64([5, 6]), i64([2, 3]), strides=[2, 1], pads=[1, 0, 1, 0]),
    Node("ReverseSequence", real(3, 4, 2), i64([4, 0, 2]), batch_axis=0, time_axis=1),
    Node("EyeLike", real(4, 3), k=-2),
    Node("Det", real(3, 5, 5)),
    Node(
        "RotaryEmbedding",
        real(2, 3, 12),
        real(5, 2),
        real(5, 2),
        i64([[0, 4, 2], [1, 1, 3]]),
        opset=23,
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    Node(
        "Attention",
        real(2, 3, 16),
        real(2, 5, 8),
        real(2, 5, 6),
        real(2, 4, 3, 5),
        opset=23,
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=1,
    ),
    Node(
        "Attention",
        real(2, 4, 3, 4),
        real(2, 2, 3, 4),
        real(2, 2, 3, 4),
        real(2, 1, 3, 5),
        real(2, 2, 2, 4),
        real(2, 2, 2, 4),
        outputs=(1, 1, 1),
        opset=23,
    ),
    Node(f"{MICROSOFT}.Gelu", real(3, 4)),
    Node(f"{MICROSOFT}.BiasGelu", real(3, 4), real(4)),
    Node(f"{MICROSOFT}.FastGelu", real(3, 4), real(4)),
    Node(f"{MICROSOFT}.QuickGelu", real(3, 4), alpha=1.5),
    fused_conv(activation="Relu"),
    fused_conv(real(1, 3, 5, 5), activation="Clip", activation_params=[-1.0, 2.0]),
    fused_conv(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    Node(f"{MICROSOFT}.FusedMatMul", real(2, 4, 3), real(5, 4), transA=1, transB=1, alpha=0.5),
    Node(
        f"{MICROSOFT}.FusedMatMul",
        real(3, 2, 6, 4),
        real(5, 2, 6, 4),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    Node(
        f"{MICROSOFT}.SkipLayerNormalization",
        real(2, 3, 8),
        real(2, 3, 8),
        real(8),
        real(8),
        real(8),
        outputs=(1, 0, 0, 1),
    ),
    embedding(PADDING),
    embedding(None, i32([[3, 1, 0], [2, 2, 1]])),
    projected(),
    projected(PADDING, None, real(1, 2, 3, 3), scale=0.3),
    projected(i32([2, 1]), qkv_hidden_sizes=[6, 6, 12]),
    projected(i32([3, 2, 1, 0]), mask_filter_value=-2.0),
    projected(None, real(2, 2, 2, 4, 4), outputs=(1, 1), unidirectional=1),
    multi_head(real(2, 3, 8), real(2, 3, 6), real(22), PADDING, real(2, 1, 3, 3)),
    multi_head(real(2, 2, 5, 4), real(2, 2, 5, 4)),
    multi_head(
        real(2, 3, 8),
        real(2, 3, 8),
        None,
        None,
        None,
        real(2, 2, 4, 4),
        real(2, 2, 4, 4),
        outputs=(1, 1, 1),
        unidirectional=1,
    ),
]


@FORMS
@pytest.mark.parametrize("node", LIKE_ONNX_RUNTIME, ids=lambda node: node.type)
def test_agrees_with_onnx_runtime(node, form):
    assert_same(node.run(form), node.run(engine=onnxruntime))


@pytest.mark.parametrize(
    "node",
    [node for node in LIKE_ONNX_RUNTIME if not node.domain]
    + [Node("Einsum", real(2, 3, 2), real(3, 4), equation="iji,jk")],
    ids=lambda node: node.type,
)
def test_inputs_need_no_declared_rank(node):
    assert_same(node.run("rankless"), node.run())


def test_every_operator_of_microsoft_is_compared():
    nodes = LIKE_ONNX_RUNTIME + QUANTIZED_NODES + DECODER_NODES
    compared = {f"{node.domain}.{node.type}" for node in nodes if node.domain}
    for family in (test_contrib, test_generation, test_transformer_operators):
        compared |= {name for name in family.COMPARED if MICROSOFT in name}
    assert compared == {name for name in ferrule.supported_operators() if MICROSOFT in name}


@FORMS
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bchw,bnc->bnhw", [(2, 3, 4, 5), (2, 6, 3)]),
        ("...ij,...jk", [(3, 1, 2, 4), (5, 4, 2)]),
        ("i...j,j", [(2, 3, 4, 5), (5,)]),
        ("ab,bc,cd,da->", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("iji,ik->kj", [(3, 2, 3), (3, 4)]),
        ("iii->i", [(3, 3, 3)]),
        ("aB, c", [(2, 3), (4,)]),
        ("ijk,ijk->i", [(2, 1, 4), (2, 3, 4)]),
        ("ijx,jky->ik", [(2, 0, 3), (0, 4, 2)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes, form):
    inputs = [np.asarray(real(*shape)) for shape in shapes]
    expected = np.einsum(equation, *inputs)
    assert_same(Node("Einsum", *inputs, equation=equation).run(form), [expected])


@pytest.mark.parametrize("length", [1, 2, 5, 64, 400, 997])
def test_fourier_transforms_agree_with_numpy(length):
    x = real(2, length, 1).astype(np.float64)
    (spectrum,) = Node("DFT", x, onesided=1).run()
    np.testing.assert_allclose(spectrum @ [1, 1j], np.fft.rfft(x[..., 0]), atol=1e-11)
    (back,) = Node("DFT", spectrum, i64(length), onesided=1, inverse=1).run()
    np.testing.assert_allclose(back, x, atol=1e-13)


def test_attention_zeroes_only_the_queries_that_see_no_key():
    q, keys = real(1, 1, 3, 2), real(1, 1, 2, 2)
    q[0, 0, :2] = np.nan
    mask = np.array([[False, False], [True, True], [True, False]])
    (y,) = Node("Attention", q, keys, keys, mask, opset=23).run()
    assert_same([y[0, 0]], [f32([[0, 0], [np.nan, np.nan], keys[0, 0, 0]])])


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (
            Node(
                "ConvInteger", np.full((1, 64, 1), 255, np.uint8), np.full((1, 64, 1), 127, np.int8)
            ),
            [[[2_072_640]]],
        ),
        (
            Node("QuantizeLinear", f32([0.5, 1.5, np.inf, -1e30, np.nan]), f32(1), ZERO),
            [120, 122, 255, 0, 120],
        ),
        (Node("Unique", f32([np.nan, 0, -np.inf, -0.0, np.nan, -1])), [-np.inf, -1, 0, np.nan]),
        (Node("Unique", np.array([2**63, 1, 2**63], np.uint64)), np.array([1, 2**63], np.uint64)),
        (Node("OneHot", i64([-1, 1]), i64(2), i64([0, 1]), opset=9), [[0, 1], [0, 1]]),
        (Node("OneHot", i64([-1, 2]), i64(2), i64([0, 1])), [[0, 1], [0, 0]]),
        (
            Node("NonMaxSuppression", f32([[[0, 0, 1, 1]] * 3]), f32([[[np.nan, 1, 1]]]), i64(9)),
            [[0, 0, 1]],
        ),
        (Node("RoiAlign", real(1, 1, 2, 2), f32([[0, 0, np.inf, 1]]), i64([0])), [[[[np.nan]]]]),
        (
            Node("RoiAlign", real(1, 1, 2, 2), f32([[-1e30, -1e30, 1e30, 1e30]]), i64([0])),
            [[[[0]]]],
        ),
        (Node("HannWindow", i64(1), periodic=0), [1]),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_edge_values(node, expected):
    np.testing.assert_array_equal(node.run()[0], expected)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (
            Node("RNN", real(2, 1, 1), real(1, 1, 1), real(1, 1, 1), None, i32([3])),
            "sequence_lens: expected 0 to 2, got 3",
        ),
        (
            Node("GRU", real(2, 1, 4), real(1, 3, 5), real(1, 3, 1)),
            r"W: expected \[1, 3, 4\], got \[1, 3, 5\]",
        ),
        (Node("RoiAlign", real(1, 1, 2, 2), real(1, 4), i64([1])), "batch index 1 is out of range"),
        (
            Node("MaxUnpool", real(1, 1, 1), i64([[[2]]]), kernel_shape=[2]),
            "index 2 is out of range",
        ),
        (Node("NegativeLogLikelihoodLoss", real(1, 2), i64([-1])), "label -1 is out of range"),
        (Node("TensorScatter", real(1, 3, 1), real(1, 2, 1), i64([2]), opset=24), "does not fit"),
        (
            Node("Einsum", real(2, 3), equation="ij->k"),
            'equation "ij->k": the output\'s "k" is in no input',
        ),
        (Node("Einsum", real(2, 3), equation="i,j"), "2 terms for 1 inputs"),
        (Node("Einsum", real(2, 3), equation="i.j"), "expected letters"),
        (Node("Einsum", real(2, 3), equation="ii"), "different sizes"),
        (Node("Einsum", real(2, 3), real(3, 2), equation="ij,ij"), "differ on an axis"),
        (
            Node("Attention", real(1, 3, 1, 2), real(1, 2, 1, 2), real(1, 2, 1, 2), opset=23),
            "3 heads of queries cannot share 2",
        ),
        (Node("Attention", real(1, 1, 1, 2), opset=23), "input 1 is missing"),
        (projected(do_rotary=1), '"do_rotary" is not supported'),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_bad_nodes_are_refused_by_name(node, message):
    with pytest.raises(ferrule.Error, match=f'node "only" .*{message}'):
        node.run()


@pytest.mark.parametrize("valid", LIKE_ONNX_RUNTIME, ids=lambda node: node.type)
def test_a_misshapen_input_is_refused_by_name_or_runs(valid):
    assert_misshapen_inputs_are_refused_by_name_or_run(valid, tries=20)


def test_the_list_of_operators_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert page.read_text() == list_operators.page(), "run tools/list_operators.py"
