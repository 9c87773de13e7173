"""The operators of ONNX Runtime and TensorRT that are not those of transformers."""

import itertools

import numpy as np
import onnxruntime
import pytest

import ferrule
from bench.operator_cases.contrib import PLUGIN_DOMAINS, efficient_nms
from single_node import (
    MICROSOFT,
    RANDOM,
    Node,
    assert_misshapen_inputs_are_refused_by_name_or_run,
    byte,
    f32,
    i32,
    i64,
    real,
    reseed,
)

FORMS = pytest.mark.parametrize("form", ["static", "dynamic", "rankless", "weights"])
REFUSALS = (ferrule.InvalidModel, ferrule.InvalidArgument, ferrule.Unsupported)


def microsoft(operator, *inputs, **attributes):
    return Node(f"{MICROSOFT}.{operator}", *inputs, **attributes)


def nchwc(operator, *inputs, **attributes):
    return microsoft(f"nchwc.{operator}", *inputs, **attributes)


def texts(values):
    return np.array(values, object)


def tokenizer(values, **attributes):
    usual = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return microsoft("Tokenizer", texts(values), **usual | attributes)


def attention_lstm(ways=1, layer=None, is_whole=True, **attributes):
    cell = [real(4, 3, 2), real(ways, 20, 2 + (layer or 6)) / 2, real(ways, 20, 5) / 2]
    state = [real(ways, 40), i32([4, 1, 3]), real(ways, 3, 5), real(ways, 3, 5), real(ways, 15)]
    attention = [real(ways, 5, 7), real(ways, 6, 7), real(ways, 7), real(3, 8, 6), i32([8, 1, 5])]
    inputs = [*cell, *(state if is_whole else [None] * 5), *attention[: 5 if is_whole else 4]]
    inputs += [real(ways, 11, layer) / 2] if layer else []
    return microsoft("AttnLSTM", *inputs, outputs=(1, 1, 1), hidden_size=5, **attributes)


def crop_and_resize(size, pictures=(1, 0, 1, 0), **attributes):
    boxes = f32(
        [[0, 0, 1, 1], [0.9, 0.7, 0.13, 0.21], [-0.3, 0.4, 1.4, 1.1], [0.5, 0, 0.5, np.nan]]
    )
    inputs = [real(2, 3, 6, 7), boxes, i32(pictures), i32(size)]
    return microsoft("CropAndResize", *inputs, **attributes)


def conv_transpose(pads, **attributes):
    inputs = [real(2, 4, 5, 3), real(4, 3, 3, 2), i64(pads), real(3 * attributes.get("group", 1))]
    return microsoft("ConvTransposeWithDynamicPads", *inputs, **attributes)


def q_linear_conv(x, w, **attributes):
    zero = np.array(128, np.uint8)
    inputs = [byte(*x), f32(0.0213), zero, byte(*w), f32([0.0071, 0.0113, 0.0057][: w[0]]), zero]
    return microsoft("QLinearConv", *inputs, f32(0.137), zero, i32(range(w[0])), **attributes)


def masked_pool(*shape, **attributes):
    mask = i32(RANDOM.random((1, 1, *shape[2:])) < 0.7)
    return microsoft("MaxpoolWithMask", real(*shape), mask, **attributes)


def word_embedding(window, **attributes):
    words = i32([[1, 2, 3, 4, 5], [3, 0, 0, 0, 0], [5, 1, 1, 0, 0], [2, 0, 4, 1, 0]])
    inputs = [words, real(4, 1, window, 3) / 3, real(4), real(6, 3)]
    return microsoft("WordConvEmbedding", *inputs, **attributes)


reseed()
WORDS = ["The cat, the hat.", "", "  naïve café 猫 🙂x ", "a\nb_c d-e;;f", "I"]
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
NODES = [
    attention_lstm(),
    attention_lstm(is_whole=False),
    attention_lstm(layer=3, direction="reverse", clip=0.8),
    attention_lstm(2, 4, direction="bidirectional", input_forget=1),
    attention_lstm(activations=["Sigmoid", "Relu", "Softsign"]),
    microsoft("CDist", real(5, 7), real(3, 7)),
    microsoft("CDist", real(1, 33), real(19, 33), metric="euclidean"),
    microsoft("CDist", real(4, 1).astype(float), real(2, 1).astype(float), metric="euclidean"),
    conv_transpose([0] * 4),
    conv_transpose([1, 0, 2, 1], strides=[2, 3], output_padding=[1, 2], dilations=[1, 2], group=2),
    conv_transpose([1, 0, 2, 1], auto_pad="VALID"),
    conv_transpose([1, 0, 2, 1], auto_pad="SAME_UPPER", strides=[2, 2]),
    crop_and_resize([4, 5]),
    crop_and_resize([1, 3], extrapolation_value=-2.5),
    crop_and_resize([3, 1], mode="nearest"),
    crop_and_resize([11, 4], mode="nearest"),
    microsoft("DynamicTimeWarping", real(7, 19)),
    microsoft("DynamicTimeWarping", real(1, 9, 4).round()),
    microsoft("DynamicTimeWarping", real(1, 1)),
    microsoft("DynamicTimeWarping", real(0, 3)),
    microsoft("ExpandDims", real(2, 3), i32(-1)),
    microsoft("ExpandDims", texts(WORDS), i32([0])),
    microsoft("GatherND", real(3, 4, 2), i32([[2, -1], [0, 1]])),
    microsoft("GatherND", byte(3, 4), i64([[[1]], [[2]]])),
    *(
        microsoft(
            "GridSample", real(2, 3, 5, 4), real(2, 3, 6, 2), mode=mode, padding_mode=padding,
            align_corners=corners,
        )
        for mode, padding, corners in [
            ("bilinear", "zeros", 0), ("nearest", "border", 1), ("bicubic", "reflection", 0)
        ]
    ),
    microsoft("GridSample", real(1, 1, 3, 3), real(1, 2, 2, 2)),
    microsoft("Inverse", real(2, 3, 5, 5).astype(float)),
    microsoft("Inverse", f32([[0, 2, 0], [0, 0, 4], [1, 1, 0]])),
    microsoft("Inverse", np.float16([[[4]], [[-2]]])),
    microsoft("MatMulInteger16", byte(3, 9, dtype=np.int16), byte(9, 5, dtype=np.int16)),
    microsoft("MatMulInteger16", byte(2, 3, 2, dtype=np.int16), byte(2, dtype=np.int16)),
    masked_pool(2, 3, 11, kernel_shape=[3]),
    masked_pool(2, 3, 7, 6, **WINDOW),
    masked_pool(1, 2, 4, 3, 5, kernel_shape=[2, 2, 3], auto_pad="SAME_UPPER"),
    microsoft("MurmurHash3", texts([[*WORDS, "ab", "abc", "abcd"]]), seed=7, positive=0),
    *(
        microsoft("MurmurHash3", (real(2, 3) * 99).clip(0).astype(dtype), seed=-1)
        for dtype in ("int32", "uint32", "int64", "uint64", "float32", "float64")
    ),
    microsoft("NhwcMaxPool", byte(2, 7, 6, 5), ceil_mode=1, **WINDOW),
    microsoft("NhwcMaxPool", byte(1, 9, 3, dtype=np.int8), kernel_shape=[2], dilations=[3]),
    microsoft("Pad", real(2, 3), i64([0, 2, 1, -1]), f32([1.5])),
    microsoft("Pad", real(2, 3), i64([[1, 2, 0, 1]]), mode="reflect"),
    microsoft("Pad", real(4), i64([1, 2]), mode="edge"),
    q_linear_conv((2, 6, 5, 4), (3, 4, 3, 2), channels_last=1, **WINDOW),
    q_linear_conv((1, 9, 3), (3, 1, 2), channels_last=1, group=3),
    q_linear_conv((1, 4, 6, 5), (2, 4, 1, 1)),
    microsoft("Range", f32([1]), f32([4.5])),
    microsoft("Range", i64(9), i64(-3), i64(-4)),
    microsoft("Range", np.int16([2]), np.int16([1])),
    tokenizer(WORDS, tokenexp="[a-zA-Z0-9_]+"),
    tokenizer([WORDS, WORDS[::-1]], tokenexp=r"\b\w\w+\b", mark=1, pad_value=""),
    tokenizer(WORDS, tokenexp=r"\S+|c|ca", mincharnum=3),
    tokenizer(WORDS, tokenexp="(?i)^t|t|the|[aé]*?"),
    tokenizer(WORDS, tokenexp=".", mark=1),
    tokenizer(WORDS, separators=[""]),
    tokenizer(WORDS, separators=[" ", r"\.", "[,;-]+"], mincharnum=2, mark=1),
    tokenizer(WORDS, separators=["猫| "], tokenexp="unused"),
    tokenizer(["", "  "], separators=[" "], mark=1),
    microsoft("TransposeMatMul", real(2, 4, 3), real(5, 4), transA=1, transB=1, alpha=0.5),
    microsoft("Trilu", real(2, 3, 4)),
    microsoft("Trilu", i64(byte(4, 3)), i64([-1]), upper=0),
    microsoft("UnfoldTensor", real(2, 9), size=3),
    microsoft("UnfoldTensor", i64(byte(2, 9, 3)), size=2, step=3, dim=1),
    microsoft("UnfoldTensor", real(4, 2), size=4, step=5, dim=-2),
    microsoft("UnfoldTensor", real(3), size=0),
    microsoft("Unique", f32([3, 1, 3, 2, 1, 3]), outputs=(1, 1, 1)),
    word_embedding(2, embedding_size=4, conv_window_size=2, char_embedding_size=3),
    word_embedding(5),
    # Blocks of either size fit these, so both engines take this machine's.
    nchwc("AveragePool", real(2, 32, 7, 6), **WINDOW),
    nchwc("AveragePool", real(1, 16, 6, 6), count_include_pad=1, **WINDOW),
    nchwc("Conv", real(2, 3, 7, 6), real(32, 3, 3, 2), real(32), **WINDOW),
    nchwc("Conv", real(1, 1, 4, 4), real(16, 1, 2, 2), activation="Tanh"),
    nchwc("Conv", real(1, 32, 5, 4), real(32, 1, 3, 3), group=32, dilations=[2, 1]),
    nchwc("Conv", real(1, 32, 3, 4), real(64, 16, 1, 2) / 4, group=2, activation="Sigmoid"),
    nchwc(
        "Conv", real(2, 32, 3, 3), real(48, 32, 1, 1) / 4, None, real(2, 48, 3, 3),
        activation="Clip", activation_params=[-1.0, 2.0],
    ),
    nchwc("GlobalAveragePool", real(2, 32, 3, 5)),
    nchwc("GlobalMaxPool", real(2, 32, 3, 5)),
    nchwc("MaxPool", real(2, 32, 8, 6), ceil_mode=1, dilations=[1, 2], **WINDOW),
    nchwc("ReorderInput", real(2, 28, 3, 5)),
    nchwc("ReorderInput", real(2, 3, 5, 32), channels_last=1),
    nchwc("ReorderOutput", real(2, 32, 3, 5), channels=27),
    nchwc("ReorderOutput", real(2, 32, 3, 5), channels=32, channels_last=1),
    nchwc("Upsample", real(2, 32, 3, 4), scales=[1, 1, 2, 3]),
    *(
        nchwc(
            "Upsample", real(1, 16, 3, 4), scales=[1, 1, 3, 2], mode="linear",
            coordinate_transformation_mode=mode,
        )
        for mode in ("asymmetric", "align_corners", "half_pixel")
    ),
]  # fmt: skip
COMPARED = {f"{node.domain}.{node.type}" for node in NODES}
EACH_NODE = pytest.mark.parametrize("node", NODES, ids=lambda node: node.type)


def assert_same(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


@EACH_NODE
def test_results_are_those_of_onnx_runtime(node):
    expected = node.run("rankless", onnxruntime)
    for form in ("static", "dynamic", "rankless", "weights"):
        assert_same(node.run(form), expected)


@EACH_NODE
def test_misshapen_inputs_are_refused_by_name_or_run(node):
    assert_misshapen_inputs_are_refused_by_name_or_run(node, 12)


@FORMS
@pytest.mark.parametrize(
    ("node", "message"),
    [
        (microsoft("CDist", real(2, 3), real(2, 3), metric="cosine"), "sqeuclidean, euclidean"),
        (microsoft("CDist", real(2, 3), real(2, 4)), "4"),
        (conv_transpose([-1, 0, 0, 0]), "-1"),
        (conv_transpose([9, 0, 9, 0]), "9"),
        (conv_transpose([1, 1]), "pads"),
        (crop_and_resize([2, 2], pictures=[0, 0, 2, 0]), "batch_indices: expected 0 to 1, got 2"),
        (crop_and_resize([2, -2]), "crop_size"),
        (microsoft("DynamicTimeWarping", real(2, 3, 4)), r"\[2, 3, 4\]"),
        (microsoft("Inverse", real(2, 3)), "square"),
        (microsoft("MatMulInteger16", byte(2, 2), byte(2, 2)), "16 bits"),
        (microsoft("MurmurHash3", byte(2)), "32 or 64 bits"),
        (microsoft("AttnLSTM", real(1, 1, 1), real(1, 4, 1), real(1, 4, 1)), "input 8 is missing"),
        (microsoft("UnfoldTensor", real(2, 3), size=4), "at most 3|index 3"),
        (tokenizer(["a"]), '"separators" or "tokenexp"'),
        (tokenizer(["a"], tokenexp="(a"), '"tokenexp": a group is not closed'),
        (tokenizer(["a"], tokenexp=".", mincharnum=2), "mincharnum"),
        (tokenizer([[["a"]]], tokenexp="a"), "input"),
        (word_embedding(6), "6"),
        (nchwc("Conv", real(1, 3, 4, 4), real(12, 3, 1, 1)), "does not suit blocks"),
        (nchwc("MaxPool", real(1, 12, 4, 4), kernel_shape=[1, 1]), "does not suit blocks"),
        (nchwc("ReorderOutput", real(1, 16, 2, 2), channels=17), "17"),
        (nchwc("ReorderOutput", real(1, 16, 2, 2), channels=2**31 - 1), "2147483647"),
        (nchwc("Upsample", real(1, 16, 2, 2), scales=[1, 2, 2, 2]), "scales"),
        (Node("EfficientNMS_TRT", real(1, 3, 2, 4), real(1, 3, 5)), "boxes"),
        (Node("EfficientNMS_TRT", real(1, 3, 4), real(1, 3, 5), real(2, 3, 4)), "anchors"),
        (Node("EfficientNMS_TRT", real(1, 3, 4), real(1, 3, 5), box_coding=2), "box_coding"),
    ],
    ids=lambda each: getattr(each, "type", ""),
)
def test_a_bad_node_is_refused(node, message, form):
    with pytest.raises(REFUSALS, match=f'node "only".*({message})'):
        node.run(form)


def test_random_patterns_find_the_tokens_that_onnx_runtime_does():
    random = np.random.default_rng(0)
    atoms = ["a", "b", " ", "[ab]", r"\w", ".", "(a|ab)", "(b a|b)", "(aa)"]
    pieces = [atom + count for atom in atoms for count in ("", "+", "*", "?", "{2}")]
    pieces += ["|", r"\b", "^", "$"] * 2
    lines = ["".join(random.choice(list("aaab \né"), length)) for length in range(20)]
    for _ in range(150):
        pattern = "".join(random.choice(pieces, random.integers(1, 5)))
        use = {"tokenexp": pattern} if random.integers(2) else {"separators": [pattern, "b"]}
        node = tokenizer(lines, mincharnum=1 if pattern == "." else random.integers(1, 4), **use)
        assert node.run()[0].tolist() == node.run(engine=onnxruntime)[0].tolist(), use


@pytest.mark.parametrize("pattern", ["a+b", "(aa)+b", "(aaa)*aab"])
def test_a_token_that_never_ends_is_not_sought_again_from_each_character(pattern):
    assert tokenizer(["a" * 1_000_000 + " aab"], tokenexp=pattern).run()[0].tolist() == [["aab"]]


@pytest.mark.parametrize("pattern", ["(aa)+b", "a{40}(aaa)+b|a b", "a(aaaaa)*$|b"])
def test_long_tokens_are_those_of_onnx_runtime(pattern):
    lines = ["a" * length + "b a" + "a" * length for length in range(150)]
    node = tokenizer(lines, tokenexp=pattern)
    assert node.run()[0].tolist() == node.run(engine=onnxruntime)[0].tolist()


def test_crops_of_float16():
    node = crop_and_resize([4, 5])
    node.feeds |= {name: node.feeds[name].astype(np.float16) for name in ("x0", "x1")}
    np.testing.assert_allclose(node.run(), node.run(engine=onnxruntime), atol=2e-3, strict=True)


def test_a_long_memory_without_elements_is_refused():
    node = attention_lstm(is_whole=False)
    node.feeds |= {"x1": real(1, 20, 2), "x9": real(1, 0, 7), "x11": real(3, 2**31, 0)}
    with pytest.raises(REFUSALS, match="M: expected a last axis"):
        node.run()


def test_a_quantised_average_pool_is_that_of_floats():
    """ONNX Runtime also divides by the part of a window that lies beyond the padding."""
    x, encoding = np.full((1, 1, 4, 4), 100, np.uint8), [f32(1), np.array(0, np.uint8)]
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    (y,) = microsoft("QLinearAveragePool", x, *encoding, *encoding, **window).run()
    np.testing.assert_array_equal(
        y, Node("AveragePool", f32(x), **window).run(engine=onnxruntime)[0]
    )


def test_no_strings_still_get_an_axis_of_tokens():
    assert tokenizer(np.empty((0, 1)), tokenexp="a").run()[0].shape == (0, 1, 0)


def test_an_empty_word_gives_zeros():
    """ONNX Runtime never writes its row."""
    node = word_embedding(2)
    node.feeds["x0"][1] = [0, 2, 0, 0, 0]
    assert node.run()[0].any(axis=1).tolist() == [True, False, True, True]


def test_each_plane_of_a_mask_serves_its_channel():
    x, mask = f32([[[1, 2, 3], [4, 5, 6]]]), i32([[[1, 1, 0], [1, 0, 1]]])
    assert microsoft("MaxpoolWithMask", x, mask, kernel_shape=[3]).run()[0].tolist() == [[[2], [4]]]


def test_the_distance_from_a_point_to_itself_is_a_number():
    points = real(50, 9) + 100
    (distances,) = microsoft("CDist", points, points, metric="euclidean").run()
    assert (distances >= 0).all()


def nms(*inputs, domain="TRT", **fields):
    return Node(f"{domain}.EfficientNMS_TRT", *inputs, outputs=(1, 1, 1, 1), **fields)


@pytest.mark.parametrize(
    ("coding", "boxes", "anchors"),
    list(itertools.product([0, 1], [(4,), (1, 4), (3, 4)], [None, 1, 2])),
)
def test_efficient_nms_selects_what_the_reference_does(coding, boxes, anchors):
    reseed()
    inputs = [abs(real(2, 60, *boxes)), real(2, 60, 3, *[1] * (len(boxes) - 1))]
    inputs += [abs(real(anchors, 60, 4))] if anchors else []
    for form, fields in {
        "static": {},
        "dynamic": {"max_output_boxes": 7, "class_agnostic": 1, "iou_threshold": 0.1},
        "rankless": {"score_activation": 1, "score_threshold": 0.3, "background_class": 1},
        "weights": {"score_activation": 1, "score_threshold": 0.0, "iou_threshold": 0.0},
    }.items():
        expected = efficient_nms(*inputs, box_coding=coding, **fields)
        assert expected[0].all()
        assert_same(nms(*inputs, box_coding=coding, **fields).run(form), expected)


@pytest.mark.parametrize("domain", PLUGIN_DOMAINS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_efficient_nms_includes_both_thresholds(domain, dtype):
    boxes = np.array([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [8, 8, 9, 9]]], dtype)
    scores = np.array([[[0.75], [0.5], [0.25], [0.125]]], dtype)
    fields = {"score_threshold": 0.25, "max_output_boxes": [3], "background_class": [-1]}
    count, *rest = nms(boxes, scores, domain=domain, plugin_version="1", **fields).run()
    kept = [[[0, 0, 2, 2], [5, 5, 6, 6], [0] * 4]]
    assert count.tolist() == [[2]]
    assert_same(rest, [np.array(kept, dtype), np.array([[0.75, 0.25, 0]], dtype), i32([[0] * 3])])


def test_efficient_nms_looks_at_5000_candidates():
    boxes, scores = np.tile(f32([0, 0, 1, 1]), (1, 5001, 1)), np.ones((1, 5001, 1), np.float32)
    boxes[0, -2:] += f32([[3], [6]])
    assert nms(boxes, scores).run()[0].tolist() == [[2]]


def test_efficient_nms_of_no_boxes_gives_zeros():
    assert not any(y.any() for y in nms(real(2, 0, 4), real(2, 0, 3)).run())
