"""Operators whose work is shared among threads give the same bits on any number of them."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule

ML, TRAINING = "ai.onnx.ml", "ai.onnx.preview.training"
RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def below(limit, *shape, dtype=np.int64):
    return RANDOM.integers(0, limit, shape).astype(dtype)


def run(operator, inputs, outputs=1, domain="", device="cpu", threads=1, **attributes):
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    names = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, feeds, names, domain=domain, **attributes)],
        "one",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    opsets = [helper.make_opsetid(*each) for each in (("", 29), (ML, 3), (TRAINING, 1))]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    options = ferrule.SessionOptions()
    options.intra_op_num_threads = threads
    return ferrule.InferenceSession(model, options, device=device).run(None, feeds)


ROWS = real(1501, 37)
WORDS = np.array([f"w{number}" for number in below(500, 5001)], object)
GRAMS = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 2,
    "pool_int64s": [*range(9), *range(8)],
    "ngram_counts": [0, 9],
    "ngram_indexes": range(13),
}
LINEAR = {"coefficients": real(5 * 37), "intercepts": real(5), "classlabels_ints": range(3, 8)}
SUPPORT = {"support_vectors": real(3 * 37), "coefficients": real(3), "n_supports": 3, "rho": [1.0]}

CASES = [
    ("Bernoulli", [np.abs(np.tanh(ROWS))], {"seed": 1.0}),
    ("Multinomial", [ROWS], {"seed": 1.0, "sample_size": 3}),
    ("RandomUniformLike", [ROWS], {"seed": 1.0}),
    ("RandomNormalLike", [ROWS], {"seed": 1.0}),
    ("Dropout", [ROWS, np.float32(0.3), True], {"seed": 1, "outputs": 2}),
    ("Det", [real(999, 4, 4)], {}),
    ("LogCumSumExp", [ROWS], {"axis": 0}),
    ("ReduceSum", [below(99, 1501, 37, dtype=np.uint32), [0]], {}),
    ("GlobalLpPool", [real(2, 33, 99)], {"p": 3}),
    ("RMSNormalization", [ROWS.astype(float), real(37).astype(float)], {}),
    ("Pack", [below(3, 1501, 37, dtype=np.uint8)], {"radix": 3, "group_size": 7}),
    ("Pack", [below(8, 1501, 37, dtype=np.uint8)], {"bits": 3, "output_type": TensorProto.UINT32}),
    ("Unpack", [below(256, 1501, 37, dtype=np.uint8), 98], {"bits": 3}),
    ("RegexFullMatch", [WORDS], {"pattern": r"w\d[1-4]\b.*"}),
    ("TfIdfVectorizer", [below(12, 99, 40)], GRAMS),
    ("Adam", [0.1, 3, ROWS, ROWS[::-1], ROWS[0], ROWS**2], {"domain": TRAINING, "outputs": 3}),
    ("Binarizer", [ROWS], {"domain": ML}),
    ("Scaler", [ROWS], {"domain": ML, "offset": real(37), "scale": [2.0]}),
    ("Imputer", [ROWS.round()], {"domain": ML, "imputed_value_floats": real(37)}),
    ("Normalizer", [ROWS], {"domain": ML}),
    ("FeatureVectorizer", [ROWS, ROWS], {"domain": ML, "inputdimensions": [40, 5]}),
    ("OneHotEncoder", [below(12, 9001)], {"domain": ML, "cats_int64s": range(10)}),
    ("LabelEncoder", [WORDS], {"domain": ML, "keys_strings": ["w1"], "values_int64s": [7]}),
    ("SVMRegressor", [ROWS], {"domain": ML, **SUPPORT}),
    ("LinearClassifier", [ROWS], {"domain": ML, "outputs": 2, **LINEAR}),
]


@pytest.mark.parametrize(("operator", "inputs", "settings"), CASES, ids=[c[0] for c in CASES])
def test_threads_change_no_bit(operator, inputs, settings):
    alone, shared = (run(operator, inputs, threads=threads, **settings) for threads in (1, 3))
    assert [y.tobytes() for y in alone] == [y.tobytes() for y in shared]


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
def test_a_linear_model_agrees_with_its_plain_kernel(transform):
    x = ROWS.copy()
    x[0, 0], x[1, 1] = np.nan, np.inf
    tuned, plain = (
        run("LinearClassifier", [x], 2, ML, device, post_transform=transform, **LINEAR)
        for device in ("cpu", "reference")
    )
    np.testing.assert_array_equal(tuned[0], plain[0])
    np.testing.assert_allclose(tuned[1], plain[1], rtol=1e-5)


def test_a_pattern_may_have_more_states_than_are_remembered():
    pattern = "[ab]*a[ab]{12}"
    texts = np.array(["".join(RANDOM.choice(["a", "b"], 300)) for _ in range(40)], object)
    (matches,) = run("RegexFullMatch", [texts], pattern=pattern)
    assert matches.tolist() == [bool(re.fullmatch(pattern, text)) for text in texts]


def test_keys_may_all_fall_into_one_bucket():
    keys = (np.arange(300, dtype=np.uint64) * np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))).view(
        np.int64
    )
    mapping = {"keys_int64s": keys[::2].tolist(), "values_int64s": range(0, 300, 2)}
    (found,) = run("LabelEncoder", [keys], domain=ML, **mapping)
    assert found.tolist() == [i if i % 2 == 0 else -1 for i in range(300)]
