"""`ai.onnx.ml` on small models. tests/models/test_sklearn.py has models that were trained."""

import operator
import statistics

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from single_node import f32, i64, real

ML = "ai.onnx.ml"


def strings(values):
    return np.array(values, object)


def type_of(x):
    if isinstance(x, dict):
        types = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
        key, value = (types[type(part)] for part in next(iter(x.items())))
        return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)


def run(name, *inputs, engine=ferrule, version=3, **attributes):
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    outputs = ["label", "y"] if name.endswith("Classifier") else ["y"]
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[key] = numpy_helper.from_array(value)
    graph = helper.make_graph(
        [helper.make_node(name, feeds, outputs, domain=ML, **attributes)],
        "one",
        [helper.make_value_info(key, type_of(x)) for key, x in feeds.items()],
        [helper.make_empty_tensor_value_info(output) for output in outputs],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML, version)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return engine.InferenceSession(model.SerializeToString()).run(None, feeds)


def reals(*shape):
    return real(*shape).ravel().tolist()


def stump(prefix, **changes):
    """If x[0] <= 0 the vote is 0.25, and otherwise 0.75."""
    return {
        "nodes_treeids": [7, 7, 7],
        "nodes_nodeids": [2, 0, 1],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["LEAF", "BRANCH_LEQ", "LEAF"],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [0, 1, 0],
        "nodes_falsenodeids": [0, 2, 0],
        f"{prefix}_treeids": [7, 7],
        f"{prefix}_nodeids": [1, 2],
        f"{prefix}_ids": [0, 0],
        f"{prefix}_weights": [0.25, 0.75],
    } | changes


def machine(classes, kernel, probabilities):
    pairs = classes * (classes - 1) // 2
    calibration = {"prob_a": reals(pairs), "prob_b": reals(pairs)} if probabilities else {}
    return calibration | {
        "classlabels_ints": list(range(10, 10 + classes)),
        "vectors_per_class": [2] * classes,
        "support_vectors": reals(2 * classes, 5),
        "coefficients": [-1.0, *reals(2 * classes * (classes - 1) - 1)],
        "rho": reals(pairs),
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
    }


X = real(9, 5)
LINEAR = {"coefficients": reals(3, 5), "intercepts": reals(3)}
SUPPORT = {"n_supports": 4, "support_vectors": reals(4, 5), "coefficients": reals(4), "rho": [0.1]}
TEXT = strings([["b", "?"], ["a", "b"]])
AGREED = [
    *[
        (
            "LinearClassifier",
            [X],
            LINEAR | {"classlabels_strings": list("abc"), "post_transform": t},
        )
        for t in ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
    ],
    *[
        ("SVMClassifier", [X], machine(classes, kernel, probabilities))
        for classes, kernel in [(2, "RBF"), (2, "LINEAR"), (3, "POLY"), (4, "SIGMOID")]
        for probabilities in [False, True]
    ],
    (
        "SVMClassifier",
        [X],
        {
            "classlabels_ints": [3, 1, 2],
            "coefficients": reals(3, 5),
            "rho": [0.5],
            "kernel_params": [0.0] * 3,
        },
    ),
    ("SVMRegressor", [X], SUPPORT | {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0]}),
    ("SVMRegressor", [X], SUPPORT | {"one_class": 1, "kernel_params": [0.0] * 3}),
    ("SVMRegressor", [X], {"coefficients": reals(5), "rho": [2.0], "kernel_params": [0.0] * 3}),
    ("LinearRegressor", [X], LINEAR | {"targets": 3}),
    ("LinearRegressor", [X[0]], {"coefficients": reals(5)}),
    (
        "TreeEnsembleRegressor",
        [X[:0]],
        stump(
            "target",
            n_targets=1,
            nodes_nodeids=[0, 1, 2],
            nodes_modes=["BRANCH_LT", "LEAF", "LEAF"],
            nodes_truenodeids=[1, 0, 0],
            nodes_falsenodeids=[2, 0, 0],
        ),
    ),
    ("Scaler", [X], {"offset": reals(5), "scale": reals(5)}),
    ("Scaler", [i64([1, 2])], {"offset": [0.5], "scale": [3.0]}),
    *[("Normalizer", [f32([[1, -4, 2], [0, 0, 0]])], {"norm": n}) for n in ["MAX", "L1", "L2"]],
    (
        "Imputer",
        [f32([[np.nan, 0], [3, np.nan]])],
        {"imputed_value_floats": [7.0, 8.0], "replaced_value_float": np.nan},
    ),
    (
        "Imputer",
        [i64([[2**62 + 1, 2**62]])],
        {"imputed_value_int64s": [5], "replaced_value_int64": 2**62},
    ),
    ("Binarizer", [X], {"threshold": 0.5}),
    ("ArrayFeatureExtractor", [X[0], i64([[4], [0]])], {}),
    ("ArrayFeatureExtractor", [TEXT, i64([1, 1, 0])], {}),
    ("FeatureVectorizer", [X, X[:, :2], X], {"inputdimensions": [3, 4, 5]}),
    ("OneHotEncoder", [TEXT], {"cats_strings": ["a", "b", "c"]}),
    ("OneHotEncoder", [f32([4.5, -1, 9])], {"cats_int64s": [-1, 4]}),
    (
        "CategoryMapper",
        [TEXT],
        {"cats_strings": ["a", "b"], "cats_int64s": [5, 6], "default_int64": 9},
    ),
    (
        "CategoryMapper",
        [i64([6, 7])],
        {"cats_strings": ["a", "b"], "cats_int64s": [5, 6], "default_string": "?"},
    ),
    ("LabelEncoder", [TEXT], {"version": 1, "classes_strings": ["a", "b"]}),
    ("LabelEncoder", [i64([1, 2, -1])], {"version": 1, "classes_strings": ["a", "b"]}),
    (
        "LabelEncoder",
        [f32([np.nan, -0.0, 1])],
        {"version": 4, "keys_floats": [0.0, np.nan], "values_strings": ["zero", "none"]},
    ),
    ("DictVectorizer", [{"c": 8.0, "a": 4.0, "new": 1.0}], {"string_vocabulary": list("acbz")}),
    ("CastMap", [{5: 1.5, 1: -2.5, 3: 7.0}], {"cast_to": "TO_INT64"}),
    ("CastMap", [{3: 1.5, 1: 2.0}], {"map_form": "SPARSE", "max_map": 5}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), AGREED, ids=[case[0] for case in AGREED])
def test_results_are_those_of_onnx_runtime(name, inputs, attributes):
    expected = run(name, *inputs, engine=onnxruntime, **attributes)
    for got, want in zip(run(name, *inputs, **attributes), expected, strict=True):
        if want.dtype == object:
            assert got.tolist() == want.tolist()
        else:
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_zip_map_gives_a_dictionary_for_each_row():
    x = f32([[1, 2], [3, 4]])
    assert run("ZipMap", x, classlabels_strings=["b", "a"]) == [
        [{"b": 1, "a": 2}, {"b": 3, "a": 4}]
    ]
    assert run("ZipMap", x[0], classlabels_int64s=[5, 6]) == [[{5: 1, 6: 2}]]
    assert run("ZipMap", x[:0], classlabels_int64s=[5, 6]) == [[]]


def test_the_last_of_equal_keys_counts():
    y = run("LabelEncoder", i64([1, 2]), keys_int64s=[1, 2, 1], values_int64s=[4, 5, 6])[0]
    assert y.tolist() == [6, 5]


def test_probit_is_the_quantile_of_the_normal_distribution():
    p = f32([1e-30, 1e-6, 0.1, 0.4999, 0.5, 0.75, 0.999999, 0, 1, 2])
    y = run("LinearRegressor", p[:, None], coefficients=[1.0], post_transform="PROBIT")[0]
    expected = [*map(statistics.NormalDist().inv_cdf, p[:-3].tolist()), -np.inf, np.inf, np.nan]
    np.testing.assert_allclose(y.ravel(), expected, rtol=1e-6)


def logistic(x):
    return 1 / (1 + np.exp(-np.array(x)))


@pytest.mark.parametrize(
    ("changes", "labels", "scores"),
    [
        ({}, "ab", [[0.75, 0.25], [0.25, 0.75]]),
        ({"class_ids": [1, 1]}, "ab", [[0.75, 0.25], [0.25, 0.75]]),
        ({"class_ids": [0, 1]}, "ab", [[0.25, 0], [0, 0.75]]),
        ({"class_weights": [0.5, 0.0]}, "aa", [[0.5, 0.5], [1, 0]]),
        ({"class_weights": [0.25, -1.0]}, "ba", [[-0.25, 0.25], [1, -1]]),
        ({"post_transform": "LOGISTIC"}, "bb", logistic([[-0.25, 0.25], [-0.75, 0.75]])),
        (
            {"post_transform": "LOGISTIC", "base_values": [-0.5]},
            "ab",
            logistic([[0.25, -0.25], [-0.25, 0.25]]),
        ),
        ({"post_transform": "SOFTMAX_ZERO", "class_ids": [1, 0]}, "ba", [[0, 1], [1, 0]]),
    ],
)
def test_trees_of_two_classes(changes, labels, scores):
    attributes = stump("class", classlabels_strings=["a", "b"], **changes)
    actual = run("TreeEnsembleClassifier", f32([[-1], [1]]), **attributes)
    assert actual[0].tolist() == list(labels)
    np.testing.assert_allclose(actual[1], scores, rtol=1e-6)


def test_one_row_of_coefficients_speaks_for_the_second_of_two_classes():
    attributes = {"coefficients": [2.0], "intercepts": [1.0], "classlabels_ints": [4, 9]}
    labels, scores = run("LinearClassifier", f32([[-1], [1]]), **attributes)
    assert (labels.tolist(), scores.tolist()) == ([4, 9], [[2, -1], [-2, 3]])


def test_thresholds_and_weights_may_be_doubles():
    attributes = stump(
        "target", nodes_values=None, target_weights=None, base_values_as_tensor=np.array([1.0])
    )
    attributes |= {
        "nodes_values_as_tensor": np.full(3, 0.1),
        "target_weights_as_tensor": np.array([2.0, 3.0]),
    }
    y = run("TreeEnsembleRegressor", np.array([[0.1], [np.nextafter(0.1, 1)]]), **attributes)[0]
    assert y.tolist() == [[3], [4]]


EDGES = [-np.inf, -2, -0.0, 0.0, 0.5, 1, 3, np.inf, np.nan]
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


def random_ensemble(random, nodes=40, leaves=30, trees=11):
    """A branch leads to a leaf or to a later branch, which several may share."""
    attributes = {
        "nodes_modes": random.integers(0, 7, nodes, np.uint8),
        "nodes_splits": random.choice(EDGES, nodes),
        "nodes_featureids": random.integers(0, 4, nodes).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, nodes).tolist(),
        "leaf_targetids": random.integers(0, 3, leaves).tolist(),
        "leaf_weights": random.integers(-4, 5, leaves) / 10,
        "tree_roots": random.integers(0, nodes, trees).tolist(),
        "n_targets": 4,
    }
    for side in ["true", "false"]:
        ids = np.arange(nodes) + random.integers(1, 9, nodes)
        is_leaf = (ids >= nodes) | (random.random(nodes) < 0.2)
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(is_leaf, ids % leaves, ids).tolist()
    members = {
        node: random.choice(EDGES[:-1], random.integers(0, 6)).tolist()
        for node in np.flatnonzero(attributes["nodes_modes"] == 6)
    }
    attributes["membership_values"] = np.array([x for s in members.values() for x in [*s, np.nan]])
    return attributes, members


def plain_walk(attributes, members, row, node):
    while True:
        x, mode = row[attributes["nodes_featureids"][node]], attributes["nodes_modes"][node]
        if np.isnan(x):
            holds = attributes["nodes_missing_value_tracks_true"][node] or mode == 5
        else:
            holds = (
                x in members[node]
                if mode == 6
                else TESTS[mode](x, attributes["nodes_splits"][node])
            )
        side = "true" if holds else "false"
        is_leaf, node = (attributes[f"nodes_{side}{part}"][node] for part in ["leafs", "nodeids"])
        if is_leaf:
            return attributes["leaf_targetids"][node], attributes["leaf_weights"][node]


@pytest.mark.parametrize("seed", range(16))
def test_random_ensembles_give_the_bits_of_a_plain_walk(seed):
    random = np.random.default_rng(seed)
    attributes, members = random_ensemble(random)
    x = random.choice(EDGES, ([1, 7, 8, 61][seed // 4], 4))
    aggregate = [lambda votes: sum(votes) / 11, sum, min, max][seed % 4]
    expected = []
    for row in x:
        votes = [plain_walk(attributes, members, row, root) for root in attributes["tree_roots"]]
        expected.append([aggregate([w for t, w in votes if t == i] or [0]) for i in range(4)])
    assert run("TreeEnsemble", x, aggregate_function=seed % 4, **attributes)[0].tolist() == expected


def chain(length, **changes):
    """Each branch leads on if x[0] <= 0, and otherwise to leaf 0. The last leads on to leaf 1."""
    return {
        "nodes_modes": np.zeros(length, np.uint8),
        "nodes_splits": np.zeros(length, np.float32),
        "nodes_featureids": [0] * length,
        "nodes_truenodeids": [*range(1, length), 1],
        "nodes_trueleafs": [0] * (length - 1) + [1],
        "nodes_falsenodeids": [0] * length,
        "nodes_falseleafs": [1] * length,
        "leaf_targetids": [0, 0],
        "leaf_weights": f32([1, 2]),
        "tree_roots": [0],
    } | changes


def test_a_tree_may_be_very_deep():
    assert run("TreeEnsemble", f32([[0], [1]]), **chain(200_000))[0].tolist() == [[2], [1]]


def test_rows_may_fill_several_batches():
    x = real(40_003, 1)
    np.testing.assert_array_equal(run("TreeEnsemble", x, **chain(3))[0], np.where(x <= 0, 2, 1))


def test_a_tree_may_be_one_leaf_and_read_nothing():
    attributes = {key: value[:1] for key, value in stump("target", target_nodeids=[2]).items()}
    y = run("TreeEnsembleRegressor", np.zeros((9, 0), np.float32), **attributes)[0]
    assert y.tolist() == [[0.25]] * 9


REFUSED = [
    ("TreeEnsemble", [X], chain(3, nodes_trueleafs=[0, 0, 0]), "cycle"),
    ("TreeEnsemble", [X], chain(3, nodes_truenodeids=[1, 3, 1]), "expected 0 to 2, got 3"),
    ("TreeEnsemble", [X], chain(3, nodes_falsenodeids=[0, -1, 0]), "expected 0 to 1, got -1"),
    ("TreeEnsemble", [X], chain(3, tree_roots=[3]), "tree_roots"),
    ("TreeEnsemble", [X], chain(3, nodes_modes=np.full(3, 6, np.uint8)), "no set for node 0"),
    ("TreeEnsemble", [X], chain(3, nodes_modes=np.full(3, 7, np.uint8)), "nodes_modes"),
    ("TreeEnsemble", [X], chain(3, post_transform=5), "post_transform"),
    *[
        ("TreeEnsembleRegressor", [X], stump("target", **changes), message)
        for changes, message in [
            ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
            ({"nodes_truenodeids": [0, 5, 0]}, "tree 7 has no node 5"),
            ({"nodes_nodeids": [1, 0, 1]}, "node 1 twice"),
            ({"nodes_values": [0.0]}, "expected 3 elements, got 1"),
            ({"nodes_featureids": [0, 5, 0]}, "at least 6 features, got 5"),
            ({"nodes_featureids": [0, -1, 0]}, "feature -1"),
            ({"target_ids": [0, 1], "n_targets": 1}, "target 1"),
            ({"base_values": [1.0, 2.0]}, "base_values"),
        ]
    ],
    ("TreeEnsembleClassifier", [X], stump("class"), "classlabels"),
    ("LinearRegressor", [X], {"coefficients": [1.0]}, "expected 1 features, got 5"),
    ("LinearRegressor", [X], LINEAR | {"targets": 2}, "2 rows of one length"),
    ("LinearRegressor", [TEXT], {"coefficients": [1.0, 2.0]}, "numeric"),
    ("SVMClassifier", [X], machine(3, "RBF", False) | {"rho": [1.0]}, "rho"),
    ("SVMClassifier", [X], machine(3, "RBF", True) | {"prob_b": [1.0]}, "prob_b"),
    ("SVMClassifier", [X], machine(3, "RBF", False) | {"vectors_per_class": [6]}, "per_class"),
    ("Scaler", [X], {"scale": [1.0, 2.0]}, "expected 2 features"),
    ("ArrayFeatureExtractor", [X, i64([5])], {}, "index 5"),
    ("FeatureVectorizer", [X, X[:2]], {}, "expected 9 rows"),
    ("OneHotEncoder", [f32([0, np.nan])], {"cats_int64s": [0], "zeros": 0}, "element 1"),
    ("LabelEncoder", [TEXT], {"keys_int64s": [1], "values_int64s": [1]}, "like the keys"),
    ("LabelEncoder", [i64([1])], {"keys_int64s": [1, 2], "values_int64s": [1]}, "each of 2 keys"),
    ("CastMap", [{-1: 1.0}], {"map_form": "SPARSE"}, "got -1"),
    ("DictVectorizer", [X], {"int64_vocabulary": [1]}, "expected a map"),
    ("ZipMap", [X], {"classlabels_int64s": [1]}, r"expected \[\?, 1\]"),
]


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"), REFUSED, ids=[case[0] for case in REFUSED]
)
def test_bad_input_is_refused(name, inputs, attributes, message):
    with pytest.raises(ferrule.Error, match=message):
        run(name, *inputs, **attributes)
