"""The operators of ai.onnx.ml, on batches of table rows."""

from typing import Any

import numpy as np

from bench.operator_cases.case import Case
from bench.operator_cases.containers import WORDS, words
from bench.operator_cases.graphs import (
    Map,
    Tensor,
    below,
    between,
    distinct,
    given,
    ml,
    real,
    weight,
)

FEATURES = 64
ROWS = real(1000, FEATURES)
FEW_ROWS = real(200, FEATURES)

# Full trees, whose nodes are numbered level by level.
TREES, FORKS, LEAVES = 100, 63, 64


def in_each_tree(values: Any) -> Tensor:
    return given(np.tile(values, TREES))


def tree_numbers(each: int) -> Tensor:
    return given(np.arange(TREES).repeat(each))


def older_ensemble(vote: str, targets: int) -> dict[str, Any]:
    """`vote` starts the names of the attributes of leaves."""
    nodes, forks = FORKS + LEAVES, np.arange(FORKS)
    return {
        "nodes_treeids": tree_numbers(nodes),
        "nodes_nodeids": in_each_tree(range(nodes)),
        "nodes_modes": (["BRANCH_LEQ"] * FORKS + ["LEAF"] * LEAVES) * TREES,
        "nodes_featureids": below(FEATURES, TREES * nodes),
        "nodes_values": real(TREES * nodes),
        "nodes_truenodeids": in_each_tree(np.pad(2 * forks + 1, (0, LEAVES))),
        "nodes_falsenodeids": in_each_tree(np.pad(2 * forks + 2, (0, LEAVES))),
        f"{vote}_treeids": tree_numbers(LEAVES),
        f"{vote}_nodeids": in_each_tree(range(FORKS, nodes)),
        f"{vote}_ids": below(targets, TREES * LEAVES),
        f"{vote}_weights": real(TREES * LEAVES, spread=0.1),
    }


def ensemble() -> dict[str, Any]:
    """Here forks and leaves are numbered apart, each through all the trees."""
    attributes: dict[str, Any] = {
        "tree_roots": range(0, TREES * FORKS, FORKS),
        "nodes_modes": below(1, TREES * FORKS, dtype="uint8").fixed(),
        "nodes_featureids": below(FEATURES, TREES * FORKS),
        "nodes_splits": real(TREES * FORKS).fixed(),
        "leaf_targetids": below(1, TREES * LEAVES),
        "leaf_weights": weight(TREES * LEAVES),
    }
    tree = np.arange(TREES)[:, None]
    for side, offset in (("true", 1), ("false", 2)):
        child = 2 * np.arange(FORKS) + offset
        places = np.where(child < FORKS, tree * FORKS + child, tree * LEAVES + child - FORKS)
        attributes[f"nodes_{side}nodeids"] = given(places)
        attributes[f"nodes_{side}leafs"] = in_each_tree((child >= FORKS).astype(np.int64))
    return attributes


def radial(vectors: int) -> dict[str, Any]:
    support = real(vectors, FEATURES)
    return {
        "kernel_type": "RBF",
        "kernel_params": [1 / FEATURES, 0.0, 3.0],
        "support_vectors": support,
    }


PREPARATION = [
    ml.ArrayFeatureExtractor(ROWS, range(0, FEATURES, 2)),
    ml.Binarizer(ROWS, threshold=0.5),
    ml.Imputer(
        Tensor(ROWS.shape, "float32", lambda rng: rng.choice([np.nan, *range(9)], ROWS.shape)),
        imputed_value_floats=real(FEATURES),
        replaced_value_float=np.nan,
    ),
    ml.Normalizer(ROWS, norm="L2"),
    ml.Scaler(ROWS, offset=real(FEATURES), scale=real(FEATURES)),
    ml.FeatureVectorizer(ROWS, real(1000, 8), inputdimensions=[FEATURES, 8]),
    ml.CategoryMapper(words(2000), cats_strings=WORDS, cats_int64s=range(len(WORDS))),
    ml.LabelEncoder(words(2000), keys_strings=WORDS, values_int64s=range(len(WORDS))),
    ml.LabelEncoder(below(1000, 20000), keys_int64s=range(1000), values_floats=real(1000)),
    ml.OneHotEncoder(below(50, 2000, 1), cats_int64s=range(50)),
    ml.DictVectorizer(Map(words(300)), string_vocabulary=WORDS),
    ml.CastMap(Map(distinct(1000, 300)), map_form="SPARSE", max_map=1000),
    ml.ZipMap(between(0, 1, 200, 10), classlabels_int64s=range(10)),
]

MODELS = [
    ml.LinearClassifier(
        ROWS,
        coefficients=real(10, FEATURES),
        intercepts=real(10),
        classlabels_ints=range(10),
        post_transform="SOFTMAX",
        outputs=2,
    ),
    ml.LinearRegressor(ROWS, coefficients=real(FEATURES), intercepts=[0.5]),
    ml.SVMClassifier(
        FEW_ROWS,
        **radial(300),
        vectors_per_class=[100] * 3,
        coefficients=real(2, 300),
        rho=real(3),
        classlabels_ints=range(3),
        outputs=2,
    ),
    ml.SVMRegressor(FEW_ROWS, **radial(300), n_supports=300, coefficients=real(300), rho=[0.5]),
    ml.TreeEnsembleClassifier(
        FEW_ROWS,
        **older_ensemble("class", 10),
        classlabels_int64s=range(10),
        post_transform="SOFTMAX",
        outputs=2,
    ),
    *(
        ml.TreeEnsembleRegressor(x, **older_ensemble("target", 1), n_targets=1)
        for x in (ROWS, real(1, FEATURES))
    ),
    ml.TreeEnsemble(FEW_ROWS, **ensemble(), n_targets=1),
]

CASES = [Case(root) for root in (*PREPARATION, *MODELS)]
